//! HTTP over one of the mediator's unix sockets.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{Method, Request, Response, StatusCode, request};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

use crate::{ErrorBody, Grants, Token, TokenRequest};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_SOCKET_PATH: usize = 107;
const MAX_RESPONSE: usize = 256 << 20;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Makes a connection for each call.
#[derive(Clone, Debug)]
pub struct Client {
    socket: PathBuf,
}

/// For several calls that belong together.
#[derive(Debug)]
pub struct Connection {
    socket: PathBuf,
    sender: SendRequest<Full<Bytes>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The mediator answered, with an error.
    #[error("{body}")]
    Refused { status: StatusCode, body: ErrorBody },
    #[error("no answer from a mediator at {}: {cause}", socket.display())]
    NoAnswer { socket: PathBuf, cause: BoxError },
}

impl Client {
    pub fn new(socket: impl Into<PathBuf>) -> Self {
        Self { socket: socket.into() }
    }

    pub async fn token(&self, request: &TokenRequest) -> Result<Token, ClientError> {
        self.call(Method::POST, "/v1/token", Some(request)).await
    }

    pub async fn grants(&self) -> Result<Grants, ClientError> {
        self.call(Method::GET, "/v1/grants", None::<&()>).await
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&impl Serialize>,
    ) -> Result<T, ClientError> {
        self.connect().await?.call(method, path, body).await
    }

    /// A socket that was bound by a relative path may have too long an absolute one.
    pub async fn dial(&self) -> std::io::Result<UnixStream> {
        if self.socket.as_os_str().len() > MAX_SOCKET_PATH
            && let Some(folder) = self.socket.parent()
            && let Some(name) = self.socket.file_name()
        {
            let folder = std::fs::File::open(folder)?;
            let short_path = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
            return UnixStream::connect(short_path.join(name)).await;
        }
        UnixStream::connect(&self.socket).await
    }

    pub async fn connect(&self) -> Result<Connection, ClientError> {
        let stream = self.dial().await.map_err(|cause| no_answer(&self.socket, cause))?;
        let (sender, connection) = handshake(TokioIo::new(stream))
            .await
            .map_err(|cause| no_answer(&self.socket, cause))?;
        tokio::spawn(connection);
        Ok(Connection { socket: self.socket.clone(), sender })
    }
}

impl Connection {
    /// JSON in, and JSON out.
    pub async fn call<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &str,
        body: Option<&impl Serialize>,
    ) -> Result<T, ClientError> {
        let body = body
            .map(serde_json::to_vec)
            .transpose()
            .map_err(|cause| no_answer(&self.socket, cause))?;
        let head =
            Request::builder().method(method).uri(path).header(CONTENT_TYPE, "application/json");
        let answer = self.send(head, body.unwrap_or_default().into()).await?;
        let status = answer.status();
        // The parser's own message could quote the body, and so a token.
        let unparsable =
            |_| no_answer(&self.socket, format!("something else answered, with {status}"));
        if status.is_success() {
            return serde_json::from_slice(answer.body()).map_err(unparsable);
        }
        Err(ClientError::Refused {
            status,
            body: serde_json::from_slice(answer.body()).map_err(unparsable)?,
        })
    }

    /// The answer as it came, whatever its status.
    pub async fn send(
        &mut self,
        head: request::Builder,
        body: Bytes,
    ) -> Result<Response<Bytes>, ClientError> {
        let exchange = async {
            let request = head.header(HOST, "portcullis.internal").body(Full::new(body))?;
            self.sender.ready().await?;
            let (head, body) = self.sender.send_request(request).await?.into_parts();
            Ok::<_, BoxError>(Response::from_parts(
                head,
                Limited::new(body, MAX_RESPONSE).collect().await?.to_bytes(),
            ))
        };
        match tokio::time::timeout(TIMEOUT, exchange).await {
            Ok(response) => response.map_err(|cause| no_answer(&self.socket, cause)),
            Err(_) => Err(no_answer(&self.socket, format!("waited {} s", TIMEOUT.as_secs()))),
        }
    }
}

fn no_answer(socket: &Path, cause: impl Into<BoxError>) -> ClientError {
    ClientError::NoAnswer { socket: socket.to_owned(), cause: cause.into() }
}
