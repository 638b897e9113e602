//! HTTP over one of the mediator's unix sockets, a connection for each call.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, HOST};
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

use crate::{ErrorBody, Grants, Token, TokenRequest};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER: usize = 16 << 20;

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug)]
pub struct Client {
    socket: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The mediator answered, with an error.
    #[error("{body}")]
    Refused { status: StatusCode, body: ErrorBody },
    #[error("no answer from a mediator at {}: {cause}", socket.display())]
    NoAnswer { socket: PathBuf, cause: Cause },
}

impl Client {
    pub fn new(socket: impl Into<PathBuf>) -> Self {
        Self { socket: socket.into() }
    }

    pub async fn token(&self, request: &TokenRequest) -> Result<Token, ClientError> {
        let body = serde_json::to_vec(request).map_err(|error| self.no_answer(error))?;
        self.call(Method::POST, "/v1/token", body).await
    }

    pub async fn grants(&self) -> Result<Grants, ClientError> {
        self.call(Method::GET, "/v1/grants", Vec::new()).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<T, ClientError> {
        let (status, answer) = tokio::time::timeout(TIMEOUT, self.exchange(method, path, body))
            .await
            .map_err(|_| self.no_answer(format!("waited {} s", TIMEOUT.as_secs())))?
            .map_err(|cause| self.no_answer(cause))?;
        // The parser's own message could quote the body, and so a token.
        let foreign = |_| self.no_answer(format!("something else answered, with {status}"));
        if status.is_success() {
            return serde_json::from_slice(&answer).map_err(foreign);
        }
        let body = serde_json::from_slice(&answer).map_err(foreign)?;
        Err(ClientError::Refused { status, body })
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<(StatusCode, Bytes), Cause> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(HOST, "portcullis.internal")
            .header(CONNECTION, "close")
            .header(CONTENT_TYPE, "application/json")
            .body(Full::new(Bytes::from(body)))?;
        let stream = TokioIo::new(UnixStream::connect(&self.socket).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let response = sender.send_request(request).await?;
        let status = response.status();
        Ok((status, Limited::new(response.into_body(), MAX_ANSWER).collect().await?.to_bytes()))
    }

    fn no_answer(&self, cause: impl Into<Cause>) -> ClientError {
        ClientError::NoAnswer { socket: self.socket.clone(), cause: cause.into() }
    }
}
