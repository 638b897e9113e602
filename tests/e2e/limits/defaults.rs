//! Default limits, up to ten times over, by one session while another is served.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Cap, DENIED};
use crate::harness::*;

const GRANTS: &str = "GET /v1/grants HTTP/1.1\r\n\r\n";
const TOKEN: &str = r#"{"credential":"billing","scope":"invoices:read"}"#;

struct Neighbours {
    _cap: Cap,
    gate: Gate,
    greedy: Session,
    modest: Session,
    web: Origin,
    raw: TcpOrigin,
}

impl Neighbours {
    fn new() -> Self {
        Self::with("", Cap::MIB)
    }

    fn with(config: &str, mib: u64) -> Self {
        let web = Origin::http("allowed.test");
        let raw = TcpOrigin::new();
        let gate =
            Setup::new().policy(&(web.rule() + &raw.rule() + BILLING)).config(config).serve();
        let [greedy, modest] = ["greedy", "modest"].map(|id| gate.session(json!({"id": id})));
        Self { _cap: Cap::of(mib, &gate), gate, greedy, modest, web, raw }
    }

    fn dial(&self, socket: &str) -> UnixStream {
        let stream = UnixStream::connect(self.greedy.field(socket)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    }

    #[track_caller]
    fn assert_neighbour_is_served(&self) {
        self.modest.gets(&self.web.url("/"), 200);
        self.modest.ask_for_billing().is(200);
    }

    #[track_caller]
    fn assert_counted(&self, refusals: u64) {
        wait_until(&format!("{refusals} refusals in the log"), || {
            let events = self.gate.events(json!({"session": "greedy", "reason": "rate_limited"}));
            events.iter().map(|event| event["count"].as_u64().unwrap()).sum::<u64>() == refusals
        });
    }

    /// Sends 6,000 requests, of which the first 600 get `status`, and then ten a second.
    fn flood(&self, socket: &str, request: &str, status: u16, limit: &str) {
        let mut client = self.dial(socket);
        let start = Instant::now();
        (0..600).for_each(|_| _ = client.say(request).answer(status));
        let last = request.replacen("\r\n", "\r\nConnection: close\r\n", 1);
        let mut writer = client.try_clone().unwrap();
        let requests = request.repeat(5399) + &last;
        let answers = thread::scope(|threads| {
            threads.spawn(move || _ = writer.say(requests));
            let reader = threads.spawn(|| client.rest());
            self.assert_neighbour_is_served();
            reader.join().unwrap()
        });
        let count = |status| answers.matches(&format!("HTTP/1.1 {status} ")).count() as u64;
        assert!(count(status) <= 10 * (start.elapsed().as_secs() + 1));
        assert_eq!(count(status) + count(429), 5400);
        assert!(answers.contains(limit));
        self.assert_counted(count(429));
        self.assert_neighbour_is_served();
    }
}

fn post(path: &str, body: &str) -> String {
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
    format!("POST {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}")
}

/// The answer may come, and the connection close, before all is sent.
fn push(mut stream: impl Read + Write, request: &str, status: u16) -> String {
    let _ = stream.write_all(request.as_bytes());
    stream.answer(status)
}

#[test]
fn a_caller_gets_600_tokens_a_minute() {
    let request = post("/v1/token", TOKEN);
    Neighbours::new().flood("mediator_socket", &request, 200, "tokens_per_minute");
}

#[test]
fn a_caller_gets_600_denials_a_minute() {
    let scene = Neighbours::new();
    scene.flood("proxy_socket", DENIED, 403, "denials_per_minute");
    scene.greedy.gets(&scene.web.url("/"), 200);
    scene.modest.gets("http://denied.test/", 403);
}

#[test]
fn a_caller_gets_2048_connections_at_each_service() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let scene = Neighbours::with("limits.head_timeout = '5min'", 160);
    let tunnel = |_| (scene.greedy.tunnel(&scene.raw.authority()), scene.raw.accept());
    let mut tunnels: Vec<_> = (0..2048).map(tunnel).collect();
    let mut askers: Vec<_> = (0..2048).map(|_| scene.dial("mediator_socket")).collect();
    askers.iter_mut().for_each(|asker| _ = asker.say(GRANTS).answer(200));

    for socket in ["proxy_socket", "mediator_socket"] {
        assert_contains(&push(scene.dial(socket), GRANTS, 429), &["connections_per_caller"]);
        for batch in 0..9 * 2048 / 64 {
            let mut clients = [(); 64].map(|()| scene.dial(socket));
            clients.iter_mut().for_each(|client| _ = client.write_all(GRANTS.as_bytes()));
            // The mediator answers only a few at a time, and closes the rest.
            for answer in clients.map(|mut client| client.rest()) {
                assert!(answer.is_empty() || answer.starts_with("HTTP/1.1 429 "), "{answer}");
            }
            if batch % 100 == 0 {
                scene.assert_neighbour_is_served();
            }
        }
    }
    scene.assert_counted(2 * (9 * 2048 + 1));
    tunnels[0].0.say("still open");
    tunnels[0].1.hears("still open");
    askers[0].say(GRANTS).answer(200);
}

#[test]
fn heads_hellos_and_bodies_of_ten_times_their_size_are_refused() {
    let scene = Neighbours::new();
    let head = format!("GET http://allowed.test/ HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(640 << 10));
    let token = post("/v1/token", &(TOKEN.to_owned() + &" ".repeat(160 << 10)));
    let session = post("/v1/sessions", &("{}".to_owned() + &" ".repeat(10 << 20)));
    // A ClientHello that declares 640 KiB, in records of 16.
    let mut hello = [&b"\x16\x03\x01\x40\x00"[..], &[0; 16 << 10]].concat().repeat(40);
    hello[5..9].copy_from_slice(b"\x01\x09\xff\xfc");
    // Together they are larger than the cap, so none may be kept.
    for _ in 0..100 {
        assert_contains(&push(scene.dial("proxy_socket"), &head, 431), &["head_size"]);
        push(scene.dial("mediator_socket"), &head, 431);
        assert_contains(&push(scene.dial("mediator_socket"), &token, 413), &["token_request_size"]);
        let admin = UnixStream::connect(scene.gate.path("state/admin.sock")).unwrap();
        assert_contains(&push(admin, &session, 413), &["admin_request_size"]);
        let mut tunnel = scene.greedy.tunnel(&format!("allowed.test:{}", scene.web.port()));
        let _ = tunnel.write_all(&hello);
        assert_eq!(tunnel.rest(), "");
    }
    assert!(scene.web.requests().is_empty());
    scene.gate.event(json!({"reason": "protocol_not_allowed"}));
    scene.assert_neighbour_is_served();
}

#[test]
fn a_head_may_take_ten_seconds() {
    let scene = Neighbours::new();
    let start = Instant::now();
    let begun = format!("GET {} HTTP/1.1\r\n", scene.web.url("/"));
    let mut late = scene.greedy.dial();
    late.say(&begun);
    // The time itself is under test. The second head begins 2 s later, and ends when the first is cut.
    thread::sleep(Duration::from_secs(2));
    let mut in_time = scene.greedy.dial();
    in_time.say(&begun);
    scene.assert_neighbour_is_served();
    assert_contains(&late.answer(408), &["head_timeout"]);
    assert!(start.elapsed() >= Duration::from_secs(10));
    in_time.say("\r\n").answer(200);
}
