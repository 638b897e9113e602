//! Parent proxies: which one a host's traffic takes, and how it is asked.

use bytes::Bytes;
use headers::Authorization;
use headers::authorization::Credentials;
use http::header::{HOST, PROXY_AUTHORIZATION, VIA};
use http::{HeaderValue, Request, Uri, request};
use http_body_util::Empty;
use hyper::client::conn::http1::Builder;
use hyper_util::rt::TokioIo;
use portcullis_config::{self, Via};
use portcullis_policies::{Host, Target};
use portcullis_service::Stream;
use secrecy::ExposeSecret;

use crate::refusal::Refusal;

#[derive(PartialEq)]
pub(super) struct Parents(Vec<Parent>);

pub(crate) struct Parent {
    entry: portcullis_config::Parent,
    authorization: Option<HeaderValue>,
}

impl Parents {
    /// A password that cannot be read adds to `errors`. Its parent then keeps the one that it had in `old`.
    pub(super) fn new(
        entries: &[portcullis_config::Parent],
        old: Option<&Self>,
        errors: &mut Vec<anyhow::Error>,
    ) -> Self {
        let parent = |entry: &portcullis_config::Parent| {
            let authorization = authorization(entry).unwrap_or_else(|error| {
                errors.push(error.into());
                let is_same =
                    |it: &&Parent| it.entry.via == entry.via && it.entry.user == entry.user;
                old?.0.iter().find(is_same)?.authorization.clone()
            });
            Parent { entry: entry.clone(), authorization }
        };
        Self(entries.iter().map(parent).collect())
    }

    /// `None` for a host that is reached directly.
    pub(super) fn of(&self, host: &Host) -> Option<&Parent> {
        self.0.iter().find(|it| it.entry.serves(host)).filter(|it| it.entry.via != Via::Direct)
    }
}

fn authorization(entry: &portcullis_config::Parent) -> std::io::Result<Option<HeaderValue>> {
    let (Via::Proxy(_), Some(user), Some(password)) = (&entry.via, &entry.user, &entry.password)
    else {
        return Ok(None);
    };
    let mut value = Authorization::basic(user, password.read()?.expose_secret()).0.encode();
    value.set_sensitive(true);
    Ok(Some(value))
}

impl PartialEq for Parent {
    fn eq(&self, other: &Self) -> bool {
        self.entry.via == other.entry.via
            && self.entry.hosts == other.entry.hosts
            && self.authorization == other.authorization
    }
}

impl Parent {
    /// Readdresses a plain request to the parent. It names the host as it was decided on.
    pub(crate) fn readdress(
        &self,
        head: &mut request::Parts,
        target: &Target,
    ) -> Result<(), Refusal> {
        let authority =
            if target.port == 80 { target.host.to_string() } else { target.to_string() };
        let rest = head.uri.path_and_query().map(|rest| rest.as_str()).filter(|rest| *rest != "*");
        let url = Uri::try_from(format!("http://{authority}{}", rest.unwrap_or_default()));
        head.uri = url.map_err(|_| Refusal::Malformed("the request's URL is malformed"))?;
        head.headers.extend(self.authorization.clone().map(|value| (PROXY_AUTHORIZATION, value)));
        Ok(())
    }

    /// Asks for a tunnel. Gives the socket back, with whatever the origin has already said.
    pub(super) async fn tunnel(
        &self,
        mut stream: Stream,
        target: &Target,
    ) -> Result<(Stream, Bytes), Refusal> {
        let authority = target.to_string();
        let request =
            Request::connect(&authority).header(HOST, &authority).header(VIA, "1.1 portcullis");
        let mut request = request
            .body(Empty::<Bytes>::new())
            .map_err(|error| Refusal::Parent(error.to_string()))?;
        request
            .headers_mut()
            .extend(self.authorization.clone().map(|value| (PROXY_AUTHORIZATION, value)));

        let (mut sender, connection) =
            Builder::new().title_case_headers(true).handshake(TokioIo::new(&mut stream)).await?;
        let asking = async move {
            let status = sender.send_request(request).await?.status();
            if status.is_success() {
                Ok(())
            } else {
                Err(Refusal::Parent(format!("it answered {status}")))
            }
        };
        let driving = async { Ok(connection.without_shutdown().await?.read_buf) };
        let ((), early) = tokio::try_join!(biased; asking, driving)?;
        Ok((stream, early))
    }
}
