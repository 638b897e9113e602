//! A session with TLS interception, whose client and origin the test both plays.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use hyper::{Request, Response};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::harness::*;
use crate::intercepted::{self, HOST};

pub struct Peers {
    pub gate: Gate,
    pub session: Session,
    pub authority: String,
    listener: TcpListener,
    ca: Ca,
}

pub struct H2Client(SendRequest<Bytes>, String);

/// One connection, at the origin.
pub struct H2Origin {
    requests: Receiver<(Request<RecvStream>, SendResponse<Bytes>)>,
    orders: Sender<Order>,
}

pub enum Order {
    GoAway,
    /// Keep the socket open, and never touch it again.
    FallSilent,
}

/// Fails the test if `step` is stuck.
pub async fn soon<T>(step: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), step).await.expect("it is stuck")
}

impl Peers {
    pub async fn start(config: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let ca = Ca::new();
        let policy = allow(HOST, port) + "methods = ['GET', 'POST']\n";
        let gate = intercepted::setup(&ca, &policy).config(config).serve();
        let session = gate.session(json!({}));
        Self { gate, session, authority: format!("{HOST}:{port}"), listener, ca }
    }

    pub async fn dial(&self, protocol: &str) -> client::TlsStream<UnixStream> {
        let tunnel = self.session.tunnel(&self.authority);
        tunnel.set_nonblocking(true).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.gate.path("ca.pem")).unwrap()).unwrap();
        let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let mut config = config.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        let tunnel = UnixStream::from_std(tunnel).unwrap();
        let connector = TlsConnector::from(Arc::new(config));
        soon(connector.connect(HOST.try_into().unwrap(), tunnel)).await.unwrap()
    }

    pub async fn accept(&self, protocol: &str) -> server::TlsStream<TcpStream> {
        let mut config = (**self.ca.acceptor(HOST).config()).clone();
        config.alpn_protocols = vec![protocol.into()];
        let (stream, _) = soon(self.listener.accept()).await.unwrap();
        soon(TlsAcceptor::from(Arc::new(config)).accept(stream)).await.unwrap()
    }

    pub async fn h2_client(&self) -> H2Client {
        self.h2_client_with_window(65_535).await
    }

    pub async fn h2_client_with_window(&self, window: u32) -> H2Client {
        let mut client = h2::client::Builder::new();
        client.initial_window_size(window).initial_connection_window_size(1 << 30);
        let (sender, connection) = client.handshake(self.dial("h2").await).await.unwrap();
        tokio::spawn(connection);
        H2Client(sender, self.authority.clone())
    }

    pub async fn h2_origin(&self, max_streams: u32) -> H2Origin {
        let mut server = h2::server::Builder::new();
        server.max_concurrent_streams(max_streams).initial_connection_window_size(1 << 30);
        let mut connection = server.handshake(self.accept("h2").await).await.unwrap();
        let (tell, requests) = channel(200);
        let (orders, mut ordered) = channel(200);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    biased;
                    order = ordered.recv() => match order {
                        Some(Order::GoAway) => connection.graceful_shutdown(),
                        Some(Order::FallSilent) => std::future::pending().await,
                        None => return,
                    },
                    accepted = connection.accept() => match accepted {
                        Some(Ok(request)) => drop(tell.try_send(request)),
                        _ => return,
                    },
                }
            }
        });
        H2Origin { requests, orders }
    }
}

impl H2Client {
    pub async fn get(&self, path: &str) -> ResponseFuture {
        self.send("GET", path).await.0
    }

    /// Only a GET ends with its head.
    pub async fn send(&self, method: &str, path: &str) -> (ResponseFuture, SendStream<Bytes>) {
        let request = Request::builder().method(method).uri(format!("https://{}{path}", self.1));
        let mut sender = soon(self.0.clone().ready()).await.unwrap();
        sender.send_request(request.body(()).unwrap(), method == "GET").unwrap()
    }
}

impl H2Origin {
    /// Waits for a request, and sends it the head of a 200.
    pub async fn answer(&mut self) -> (RecvStream, SendStream<Bytes>) {
        let (request, mut reply) = soon(self.requests.recv()).await.unwrap();
        (request.into_body(), reply.send_response(Response::new(()), false).unwrap())
    }

    pub fn order(&self, order: Order) {
        assert!(self.orders.try_send(order).is_ok());
    }

    pub async fn closes(&mut self) {
        assert!(soon(self.requests.recv()).await.is_none());
    }
}

pub async fn read_all(mut body: RecvStream) -> Result<Vec<u8>, h2::Error> {
    let mut all = Vec::new();
    while let Some(data) = soon(body.data()).await.transpose()? {
        body.flow_control().release_capacity(data.len())?;
        all.extend(data);
    }
    Ok(all)
}

pub async fn status(response: ResponseFuture) -> u16 {
    soon(response).await.unwrap().status().as_u16()
}
