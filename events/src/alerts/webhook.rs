//! One attempt to post an alert, and what its answer means.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, Response, redirect};
use uuid::Uuid;

use super::AlertConfig;
use super::format::Format;
use super::signature::Signer;
use crate::{AuditError, Event};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(15);
/// How much of an answer is read, so that its connection can serve again.
const MAX_ANSWER: usize = 64 << 10;

pub(super) enum Outcome {
    Delivered,
    /// The receiver objects to this event, and would again.
    Refused(String),
    /// The trouble is not this event's: an outage, a wrong secret or a wrong URL.
    Failed {
        cause: String,
        retry_after: Option<Duration>,
    },
}

pub(super) struct Webhook {
    config: Arc<AlertConfig>,
    client: Client,
    signer: Mutex<Option<Signer>>,
}

impl Webhook {
    pub(super) fn new(config: &AlertConfig) -> Result<Self, AuditError> {
        // The environment's proxy may well be this very gate, and a redirect would take alerts to
        // a place that nobody configured.
        let mut client = Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(TIMEOUT)
            .user_agent(concat!("portcullis/", env!("CARGO_PKG_VERSION")));
        if config.url.expose().scheme() == "http" {
            // Otherwise a machine without root certificates could not build the client.
            client = client.tls_certs_only([]);
        }
        Ok(Self {
            client: client.build().map_err(|error| config.error(describe(error)))?,
            signer: Mutex::new(config.signer()?),
            config: Arc::new(config.clone()),
        })
    }

    pub(super) fn format(&self) -> Format {
        self.config.format
    }

    pub(super) async fn post(&self, id: Uuid, events: &[Event]) -> Outcome {
        let body = match self.config.format.body(events) {
            Ok(body) => body,
            Err(cause) => return Outcome::Refused(cause.to_string()),
        };
        self.reload_secret().await;
        let (id, now) = (id.to_string(), Timestamp::now().as_second());
        let mut request = self
            .client
            .post(self.config.url.expose().clone())
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", &id)
            .header("webhook-timestamp", now);
        if let Some(signer) = &*self.signer.lock() {
            request = request.header("webhook-signature", signer.sign(&id, now, &body));
        }
        match request.body(body).send().await {
            Ok(answer) => {
                let outcome = judge(&answer);
                tokio::spawn(discard(answer));
                outcome
            }
            Err(error) => Outcome::Failed { cause: describe(error), retry_after: None },
        }
    }

    /// A rotated secret needs no restart. While the file is unusable, the last good one signs.
    async fn reload_secret(&self) {
        if self.config.secret_file.is_none() {
            return;
        }
        let config = Arc::clone(&self.config);
        match tokio::task::spawn_blocking(move || config.signer()).await {
            Ok(Ok(signer)) => *self.signer.lock() = signer,
            Ok(Err(error)) => tracing::warn!("{error}; signing with the secret read before"),
            Err(_) => {}
        }
    }
}

fn judge(answer: &Response) -> Outcome {
    let status = answer.status();
    let hint = match status.as_u16() {
        200..=299 => return Outcome::Delivered,
        400 | 409 | 413 | 422 => return Outcome::Refused(format!("it answered {status}")),
        300..=399 => " (redirects are not followed: check the url)",
        401 | 403 => " (check the secret)",
        404 | 405 | 410 => " (check the url)",
        _ => "",
    };
    let retry_after = answer.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    Outcome::Failed {
        cause: format!("it answered {status}{hint}"),
        retry_after: retry_after.and_then(|value| delay(value, Timestamp::now())),
    }
}

/// `Retry-After` is a number of seconds, or a date.
fn delay(retry_after: &str, now: Timestamp) -> Option<Duration> {
    let seconds = retry_after.parse().ok().or_else(|| {
        let date = DateTimeParser::new().parse_timestamp(retry_after).ok()?;
        u64::try_from(date.as_second() - now.as_second()).ok()
    });
    seconds.map(Duration::from_secs)
}

/// Runs apart, and briefly, so that a body that never ends holds up no alert.
async fn discard(mut answer: Response) {
    let read = async {
        let mut length = 0;
        while length < MAX_ANSWER
            && let Ok(Some(chunk)) = answer.chunk().await
        {
            length += chunk.len();
        }
    };
    let _ = tokio::time::timeout(Duration::from_millis(100), read).await;
}

/// The root cause, which says the most, and never the URL.
fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut cause: &dyn Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2015-10-21T07:27:00Z".parse().unwrap();
        assert_eq!(delay("7", now), Some(Duration::from_secs(7)));
        assert_eq!(delay("Wed, 21 Oct 2015 07:28:00 GMT", now), Some(Duration::from_secs(60)));
        assert_eq!(delay("Wed, 21 Oct 2015 07:00:00 GMT", now), None);
        assert_eq!(delay("soon", now), None);
    }
}
