//! Ten thousand denials, while the proxy and the receiver are killed at random.

use std::collections::HashMap;
use std::fs::{self, OpenOptions};
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use super::{UNLIMITED, count_by_host};
use crate::harness::*;

const DENIALS: usize = 10_000;
const SEED: u64 = 6;

#[derive(Default)]
struct Sandboxes {
    /// How often each host was answered 403.
    refused: Mutex<HashMap<String, u64>>,
    total: AtomicUsize,
}

impl Sandboxes {
    /// Asks until the proxy dies. A few hosts repeat, and a tenth of the requests name a new one.
    fn ask(&self, proxy: SocketAddr, mut random: fastrand::Rng) -> Option<()> {
        let mut stream = BufReader::new(TcpStream::connect(proxy).ok()?);
        loop {
            let host = if random.u8(..10) == 0 { random.u32(20..) } else { random.u32(..20) };
            let host = format!("h{host}.attacker.example");
            let request = format!("HEAD http://{host}/ HTTP/1.1\r\n\r\n");
            stream.get_mut().write_all(request.as_bytes()).ok()?;
            let mut head = (&mut stream).lines().map_while(Result::ok);
            assert_eq!(head.next()?, "HTTP/1.1 403 Forbidden");
            *self.refused.lock().unwrap().entry(host).or_default() += 1;
            self.total.fetch_add(1, Ordering::SeqCst);
            head.find(String::is_empty)?;
        }
    }

    fn total(&self) -> usize {
        self.total.load(Ordering::SeqCst)
    }
}

#[test]
fn every_403_is_accounted_for_at_the_soc() {
    let mut soc = Soc::start();
    let mut random = fastrand::Rng::with_seed(SEED);
    // Segments of 1 MiB, so that the log rotates and nothing is pruned.
    let setup = Setup::new().config(UNLIMITED).config("limits.audit_log_size = '16 MiB'");
    let mut gate = setup.alerts_to(&soc).proxy();
    let sandboxes = Sandboxes::default();
    let mut soc_is_up = true;
    let mut kills = 0;
    while sandboxes.total() < DENIALS {
        thread::scope(|scope| {
            for _ in 0..3 {
                let sandboxes = &sandboxes;
                let proxy = gate.proxy_address();
                let random = random.fork();
                scope.spawn(move || sandboxes.ask(proxy, random));
            }
            for _ in 0..random.u8(1..4) {
                let goal = sandboxes.total() + random.usize(50..400);
                wait_until("more denials", || sandboxes.total() >= goal);
                if random.bool() {
                    if soc_is_up {
                        soc.die()
                    } else {
                        soc.revive()
                    }
                    soc_is_up = !soc_is_up;
                }
            }
            gate.process.kill();
        });
        kills += 1;
        if random.bool() {
            tear_the_last_line(&gate);
        }
        gate.restart();
        // Left alone, the proxy would never live long enough to be killed among its digests.
        if soc_is_up && random.bool() {
            let digests = || soc.alerts().iter().filter(|a| a["count"].as_u64() > Some(1)).count();
            let before = digests();
            super::deny(&gate, vec!["again.example".to_owned(); 3]);
            wait_until("a digest", || digests() > before);
            gate.restart();
        }
    }
    if !soc_is_up {
        soc.revive();
    }
    let backlog = || gate.metric("proxy", &["portcullis_alert_backlog_bytes"]);
    wait_until("the backlog to clear", || backlog() == 0.0);

    let at_soc = count_by_host(soc.alerts());
    for (host, &refused) in sandboxes.refused.lock().unwrap().iter() {
        assert!(at_soc.get(host) >= Some(&refused), "{host}: {:?} of {refused}", at_soc.get(host));
    }
    // The log may hold a few more than were answered, and the SOC counts none of them twice.
    let logged = count_by_host(gate.events(json!({})));
    let differing: Vec<_> =
        logged.iter().filter(|(host, n)| at_soc.get(*host) != Some(n)).collect();
    assert!(differing.is_empty() && logged.len() == at_soc.len(), "miscounted: {differing:?}");
    assert!(segments(&gate).len() > 1, "the log never rotated");
    gate.portcullis(&["log", "verify"]).run().exits(0);
    let denials = sandboxes.total();
    let alerts = soc.requests().len();
    eprintln!("{denials} denials, {kills} kills under load, {alerts} alerts");
}

fn segments(gate: &Gate) -> Vec<std::path::PathBuf> {
    let files = fs::read_dir(gate.path("state/audit/proxy")).unwrap().flatten();
    let evidence = files.filter(|file| file.file_name().to_string_lossy().starts_with("evidence"));
    evidence.map(|file| file.path()).collect()
}

fn tear_the_last_line(gate: &Gate) {
    let last = segments(gate).into_iter().max().unwrap();
    OpenOptions::new().append(true).open(last).unwrap().write_all(b"{\"version\":1,\"id").unwrap();
}
