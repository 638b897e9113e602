//! The two ways to the mediator: its socket, or `http://portcullis.internal` through the proxy.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use portcullis_api::{Client, ClientError, ErrorBody, ErrorCode, Grants, Token, TokenRequest};
use portcullis_events::Event;
use reqwest::{RequestBuilder, StatusCode, Url};
use serde::de::DeserializeOwned;

use crate::ConfigFlag;

const INTERNAL: &str = "http://portcullis.internal";
const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"];
/// Longer than the proxy waits for the mediator, so that its response arrives.
const TIMEOUT: Duration = Duration::from_secs(15);

pub(super) enum Route {
    Socket(Client),
    /// Messages name the variable, since its value may hold a password.
    Proxy {
        client: reqwest::Client,
        variable: &'static str,
    },
}

/// The gate said no, as opposed to being unreachable.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct TokenRefused(pub(super) ErrorBody);

impl Route {
    pub(super) fn choose(socket: Option<PathBuf>, config: &ConfigFlag) -> anyhow::Result<Self> {
        if let Some(socket) = socket {
            return Ok(Self::Socket(Client::new(socket)));
        }
        let socket = config.load().map(|config| config.fixed.mediator_socket());
        let has_socket = config.path.is_some() || socket.as_ref().is_ok_and(|it| it.exists());
        let proxy = PROXY_VARIABLES.into_iter().find_map(|variable| {
            Some((variable, std::env::var(variable).ok().filter(|value| !value.is_empty())?))
        });
        match proxy {
            Some((variable, value)) if !has_socket => Self::proxy(variable, &value),
            _ => Ok(Self::Socket(Client::new(socket?))),
        }
    }

    fn proxy(variable: &'static str, value: &str) -> anyhow::Result<Self> {
        let scheme = if value.contains("://") { "" } else { "http://" };
        let url = (Url::parse(&format!("{scheme}{value}")).ok())
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .with_context(|| format!("{variable} is not the URL of an HTTP proxy"))?;
        let mut client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        if url.scheme() == "http" {
            // Otherwise a sandbox with no system roots could not even make the client.
            client = client.tls_certs_only([]);
        }
        let client = client.proxy(reqwest::Proxy::all(url)?).timeout(TIMEOUT).build()?;
        Ok(Self::Proxy { client, variable })
    }

    pub(super) async fn token(&self, request: &TokenRequest) -> anyhow::Result<Token> {
        match self {
            Self::Socket(client) => client.token(request).await.map_err(socket_error),
            Self::Proxy { client, variable } => {
                send(client.post(format!("{INTERNAL}/v1/token")).json(request), variable).await
            }
        }
    }

    pub(super) async fn grants(&self) -> anyhow::Result<Grants> {
        match self {
            Self::Socket(client) => client.grants().await.map_err(socket_error),
            Self::Proxy { client, variable } => {
                send(client.get(format!("{INTERNAL}/v1/grants")), variable).await
            }
        }
    }
}

async fn send<T: DeserializeOwned>(request: RequestBuilder, variable: &str) -> anyhow::Result<T> {
    let no_response = || format!("no answer from a mediator through the proxy in {variable}");
    let response = request.send().await.with_context(no_response)?;
    let status = response.status();
    let body = response.bytes().await.with_context(no_response)?;
    if status.is_success() {
        // The parser's own message could quote the body, and so a token.
        return serde_json::from_slice(&body).ok().with_context(no_response);
    }
    let error = match (serde_json::from_slice(&body), status.as_u16()) {
        (Ok(body), _) => return Err(classify(status, body)),
        // The proxy's own refusals are text.
        (_, 403 | 407) => ErrorCode::AccessDenied,
        (_, 429) => ErrorCode::RateLimited,
        _ => bail!("{}: it answered {status}", no_response()),
    };
    let text = String::from_utf8_lossy(&body).split_whitespace().collect::<Vec<_>>().join(" ");
    let error_description = format!("the proxy answered {status}: {}", Event::untrusted(&text));
    Err(TokenRefused(ErrorBody { error, error_description }).into())
}

fn socket_error(error: ClientError) -> anyhow::Error {
    match error {
        ClientError::Refused { status, body } => classify(status, body),
        other => other.into(),
    }
}

fn classify(status: StatusCode, body: ErrorBody) -> anyhow::Error {
    if status.is_client_error() { TokenRefused(body).into() } else { body.into() }
}
