//! An HTTP/1.1 connection to an origin.

use std::error::Error;

use http::{Request, Response};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use portcullis_service::http::MAX_BUFFER;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::tolerant::Tolerant;
use super::{RequestBody, SendFailure};
use crate::account::Caller;
use crate::refusal::{BAD_BODY, Refusal};
use crate::transfer::Inbound;

pub(super) struct Http1 {
    pub(super) sender: SendRequest<RequestBody>,
    _ends_its_task: DropGuard,
}

impl Http1 {
    pub(super) async fn start(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        caller: &Caller,
        cancel: CancellationToken,
    ) -> Result<Self, Refusal> {
        let mut client = Builder::new();
        client.preserve_header_case(true).title_case_headers(true).max_buf_size(MAX_BUFFER);
        let (sender, connection) = client.handshake(TokioIo::new(Tolerant::new(io))).await?;
        // Its error reaches the request that it was serving.
        caller.spawn(&cancel, async { drop(connection.with_upgrades().await) });
        Ok(Self { sender, _ends_its_task: cancel.drop_guard() })
    }

    pub(super) async fn send(
        &mut self,
        request: Request<RequestBody>,
    ) -> Result<Response<Inbound>, Box<SendFailure>> {
        match self.sender.try_send_request(request).await {
            Ok(response) => Ok(response.map(Inbound::Http1)),
            Err(mut failure) => {
                let unsent = failure.take_message();
                let error = failure.into_error();
                let was_answered = error.is_parse();
                Err(Box::new(SendFailure { refusal: error.into(), unsent, was_answered }))
            }
        }
    }
}

impl From<hyper::Error> for Refusal {
    fn from(error: hyper::Error) -> Self {
        match error.source() {
            Some(cause)
                if error.is_user() && (cause.is::<hyper::Error>() || cause.is::<h2::Error>()) =>
            {
                Self::Malformed(BAD_BODY)
            }
            Some(cause) if cause.is::<std::io::Error>() => {
                Self::Origin(format!("{error}: {cause}"))
            }
            _ => Self::Origin(error.to_string()),
        }
    }
}
