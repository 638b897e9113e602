//! One client's connection: HTTP requests, until one of them turns it into a tunnel.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use portcullis_events::Event;
use portcullis_policies::{Reason, Target};
use portcullis_service::Stream;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::account::callers::{Caller, Place};
use crate::account::record::{Passage, Subject};
use crate::exchange::forward::{self, Body};
use crate::exchange::inject::Scrubbed;
use crate::exchange::{relay, scan};
use crate::listener::accept::close_gently;
use crate::listener::intent::Question;
use crate::listener::tap::{Heads, Tap};
use crate::listener::tls::{self, Wire};
use crate::listener::{intent as decide, tunnel};
use crate::refusal::{Answer, Refusal};
use crate::upstream::dial::Origin;
use crate::{Proxy, link};

pub(crate) struct Client {
    pub(crate) proxy: Arc<Proxy>,
    pub(crate) caller: Caller,
    /// Cancelling this ends the connection at once.
    pub(crate) line: CancellationToken,
    place: Mutex<Place>,
}

/// Where on a connection requests are being read.
#[derive(Clone, Copy)]
pub(crate) enum Scope<'t> {
    /// At the proxy itself, where each request names its own target.
    Proxy,
    /// Inside a tunnel, where each is its opener's and must name its target.
    Tunnel(&'t Caller, &'t Target),
    /// The same, inside the tunnel's TLS.
    Opened(&'t Caller, &'t Target),
}

/// An answer that is no refusal.
pub(crate) type Granted = (Response<Body>, Option<Switch>);

/// What a connection becomes once an answer has been sent.
pub(crate) enum Switch {
    Tunnel(Tunnel),
    WebSocket(Passage, Scrubbed),
}

/// Where a granted CONNECT leads.
pub(crate) enum Tunnel {
    /// With no origin yet if its TLS is to be opened: each request then finds its own.
    Origin(Passage, Option<Origin>),
    /// To `portcullis.internal`: some clients tunnel plain HTTP too.
    Internal(Caller, Target),
}

impl Tunnel {
    fn granted(self) -> Granted {
        (Response::new(Body::whole("")), Some(Switch::Tunnel(self)))
    }
}

impl Client {
    pub(crate) fn new(proxy: Arc<Proxy>, caller: Caller, place: Place) -> Arc<Self> {
        Arc::new(Self { proxy, caller, line: CancellationToken::new(), place: Mutex::new(place) })
    }

    pub(crate) async fn serve(self: Arc<Self>, stream: Stream, is_tls: bool) {
        let wire =
            if is_tls { Box::pin(self.handshake(stream)).await } else { Some(Wire::Left(stream)) };
        let Some(mut wire) = wire else { return };
        let serving = async {
            // Boxed, so that an idle tunnel does not carry hyper's state.
            match Box::pin(self.serve_http(&mut wire, Bytes::new(), Scope::Proxy)).await {
                Some((Tunnel::Origin(passage, origin), early)) => {
                    tunnel::carry(&self, &mut wire, passage, origin, early).await
                }
                Some((Tunnel::Internal(caller, target), early)) => {
                    Box::pin(self.serve_http(&mut wire, early, Scope::Tunnel(&caller, &target)))
                        .await;
                }
                None => {}
            }
        };
        // Pinned here, or else the task would have room for it twice.
        if self.line.run_until_cancelled(pin!(serving)).await.is_none() {
            relay::discard_unsent(tls::socket(&wire));
        }
    }

    async fn handshake(&self, stream: Stream) -> Option<Wire> {
        let accepting = TlsAcceptor::from(self.proxy.front.load_full()?).accept(stream);
        let accepted =
            tokio::time::timeout(self.proxy.context.config.limits.head_timeout.0, accepting).await;
        Some(Wire::Right(Box::new(accepted.ok()?.ok()?)))
    }

    /// Answers requests until the connection ends or a tunnel is granted. The bytes are its first.
    pub(crate) async fn serve_http<I>(
        &self,
        io: &mut I,
        unread: Bytes,
        scope: Scope<'_>,
    ) -> Option<(Tunnel, Bytes)>
    where
        I: AsyncRead + AsyncWrite + Unpin + Send,
    {
        let heads = Mutex::new(Heads::default());
        let switch = &Mutex::new(None);
        let service = service_fn(|mut request| {
            let framed_twice = heads.lock().pass(&mut request);
            Box::pin(async move {
                let close = request.method() == Method::CONNECT
                    || framed_twice
                    || decide::has_odd_coding(request.headers());
                let answered = self.answer(request, framed_twice, scope).await;
                let (response, next) =
                    answered.unwrap_or_else(|refusal| (refusal.into_response(close), None));
                *switch.lock() = next;
                Ok::<_, Infallible>(response)
            })
        });
        let mut connection = self
            .proxy
            .server
            .serve_connection(TokioIo::new(Tap { io, unread, heads: &heads }), service);
        let outcome = match self
            .proxy
            .context
            .shutdown
            .until(poll_fn(|cx| connection.poll_without_shutdown(cx)))
            .await
        {
            Some(outcome) => outcome,
            None => {
                Pin::new(&mut connection).graceful_shutdown();
                poll_fn(|cx| connection.poll_without_shutdown(cx)).await
            }
        };
        let parts = connection.into_parts();
        let Tap { io, unread, .. } = parts.io.into_inner();
        let early = Bytes::from([parts.read_buf, unread].concat());
        let switch = switch.lock().take();
        match (outcome, switch) {
            (Ok(()), Some(Switch::Tunnel(tunnel))) => return Some((tunnel, early)),
            (Ok(()), Some(Switch::WebSocket(passage, origin))) => {
                Box::pin(relay::copy(&mut *io, &early, origin, &passage)).await;
            }
            (Ok(()), None) => {}
            (Err(error), _) => {
                let answer = self.last_word(&error, &heads.lock(), scope);
                let timeout = self.proxy.context.config.limits.head_timeout.0;
                let _ =
                    tokio::time::timeout(timeout, io.write_all(&answer.unwrap_or_default())).await;
            }
        }
        Box::pin(close_gently(io)).await;
        None
    }

    /// The main path. Every error has been recorded by the time it is an [`Answer`].
    pub(crate) async fn answer(
        &self,
        request: Request<Incoming>,
        framed_twice: bool,
        scope: Scope<'_>,
    ) -> Result<Granted, Answer> {
        let mut subject = Subject { method: Some(request.method().clone()), ..Subject::default() };
        let target = decide::target(&request, scope, &mut subject).cloned();
        let logged_in = self
            .log_in(&request, scope)
            .map_err(|refusal| self.caller.refuse(&subject, refusal))?;
        let caller = logged_in.as_ref().unwrap_or(self.caller_in(scope));
        if let Some(target) = target.as_ref().ok().filter(|target| link::is_internal(target)) {
            let answered = self.answer_as_mediator(caller, request, framed_twice, scope, target);
            return Box::pin(answered).await.map_err(|refusal| caller.refuse(&subject, refusal));
        }
        let decided = target
            .and_then(|target| caller.decide(Question::of(&request, scope), &target, &self.line));
        let passage = decided.map_err(|refusal| self.deny(caller, &request, subject, refusal))?;
        if let Err(refusal) = decide::form(&request, framed_twice, scope, passage.permit.target()) {
            return Err(passage.refuse(refusal));
        }
        if request.method() != Method::CONNECT {
            let over_tls = matches!(scope, Scope::Opened(..));
            return forward::request(&self.proxy, passage, request, over_tls).await;
        }
        match self.open_tunnel(&passage).await {
            Ok(origin) => Ok(Tunnel::Origin(passage, origin).granted()),
            Err(refusal) => Err(passage.refuse(refusal)),
        }
    }

    async fn open_tunnel(&self, passage: &Passage) -> Result<Option<Origin>, Refusal> {
        passage.charge(0, 1)?;
        match passage.permit.opens_tls() {
            true => Ok(None),
            false => self.proxy.connect_through(passage).await.map(Some),
        }
    }

    /// `portcullis.internal` needs no rule, but a caller in good standing and a sound request.
    async fn answer_as_mediator(
        &self,
        caller: &Caller,
        request: Request<Incoming>,
        framed_twice: bool,
        scope: Scope<'_>,
        target: &Target,
    ) -> Result<Granted, Refusal> {
        caller.account.state.lock().standing.policy()?;
        decide::form(&request, framed_twice, scope, target)?;
        if request.method() == Method::CONNECT {
            return Ok(Tunnel::Internal(caller.clone(), target.clone()).granted());
        }
        Ok((link::ask_mediator(&self.proxy, caller, request).await, None))
    }

    /// Records a request that got no permit. Its path is shown only if that was the cause, and holds no secret.
    fn deny(
        &self,
        caller: &Caller,
        request: &Request<Incoming>,
        mut subject: Subject,
        refusal: Refusal,
    ) -> Answer {
        let is_for_path = refusal.class().reason == Some(Reason::RequestNotAllowed);
        let (uri, config) = (request.uri(), &self.proxy.context.config);
        let is_shown = is_for_path && scan::is_clean(uri.path());
        subject.path = is_shown.then(|| Event::untrusted(uri.path()));
        // A token on its way to a refused host is the graver news.
        let refused = subject.target.as_ref().filter(|_| matches!(refusal, Refusal::Policy(_)));
        let leak =
            refused.and_then(|to| scan::own_tokens(config, &to.host, uri, request.headers()).err());
        caller.refuse(&subject, leak.map_or(refusal, Refusal::from))
    }

    fn log_in(
        &self,
        request: &Request<Incoming>,
        scope: Scope<'_>,
    ) -> Result<Option<Caller>, Refusal> {
        let Scope::Proxy = scope else { return Ok(None) };
        let caller = self.proxy.callers.authenticate(&self.caller, request.headers())?;
        self.place.lock().move_to(&caller.as_ref().unwrap_or(&self.caller).account)?;
        Ok(caller)
    }

    fn caller_in<'a>(&'a self, scope: Scope<'a>) -> &'a Caller {
        match scope {
            Scope::Proxy => &self.caller,
            Scope::Tunnel(caller, _) | Scope::Opened(caller, _) => caller,
        }
    }

    /// Records a head that hyper gave up on, and gives the answer if hyper's own has not gone out.
    fn last_word(&self, error: &hyper::Error, heads: &Heads, scope: Scope<'_>) -> Option<Vec<u8>> {
        let (subject, refusal) = decide::unreadable(error, heads, scope)?;
        // A tunnel that never spoke HTTP would make nothing of an answer.
        let silent =
            matches!(refusal, Refusal::Protocol(_)) || (heads.any_request() && error.is_parse());
        let answer = self.caller_in(scope).refuse(&subject, refusal);
        (!silent).then(|| answer.into_bytes())
    }
}
