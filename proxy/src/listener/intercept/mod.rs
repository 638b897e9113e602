//! Opens a tunnel's TLS, where a rule needs to see its requests. Each is then decided like a plain one.

mod authority;
mod h2;

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use portcullis_policies::Host;
use tokio::io::AsyncReadExt;
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::account::record::Passage;
use crate::listener::connection::{Client, Scope};
use crate::listener::tls::Wire;
use crate::refusal::Refusal;
use authority::Authority;

pub(crate) use crate::upstream::tls::Verifier;
pub use authority::ca_certificate;
pub(crate) use h2::STREAM_WINDOW;

/// The CA, which is read or made when a tunnel first needs it.
pub(crate) struct Opener {
    state_dir: PathBuf,
    authority: OnceCell<Authority>,
}

impl Opener {
    pub(crate) fn new(state_dir: PathBuf) -> Self {
        Self { state_dir, authority: OnceCell::new() }
    }

    async fn acceptor(&self, host: &Host) -> anyhow::Result<TlsAcceptor> {
        let open = || {
            let state_dir = self.state_dir.clone();
            async { tokio::task::spawn_blocking(move || Authority::open(&state_dir)).await? }
        };
        Ok(self.authority.get_or_try_init(open).await?.server_for(host)?.into())
    }
}

/// `hello` is the ClientHello that has been read and checked.
pub(crate) async fn serve(client: &Arc<Client>, wire: &mut Wire, hello: Vec<u8>, passage: Passage) {
    let (reader, writer) = tokio::io::split(wire);
    let wire = tokio::io::join(std::io::Cursor::new(hello).chain(reader), writer);
    let handshake = async {
        let acceptor = client.proxy.opener.acceptor(&passage.permit.target().host).await;
        let acceptor = acceptor.map_err(|error| Refusal::Handshake(format!("{error:#}")))?;
        let accepted =
            timeout(client.proxy.context.config.limits.head_timeout.0, acceptor.accept(wire)).await;
        let accepted = accepted.unwrap_or_else(|late| Err(late.into()));
        accepted.map_err(|error| {
            Refusal::Handshake(format!("{error}; it must trust the CA that `portcullis ca` prints"))
        })
    };
    let mut tls = match handshake.await {
        Ok(tls) => tls,
        Err(refusal) => return drop(passage.refuse(refusal)),
    };
    let (caller, target) = (passage.caller(), passage.permit.target());
    if tls.get_ref().1.alpn_protocol() == Some(b"h2") {
        Box::pin(h2::serve(client, caller, target, tls)).await;
    } else {
        Box::pin(client.serve_http(&mut tls, Bytes::new(), Scope::Opened(caller, target))).await;
    }
}
