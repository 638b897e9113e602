//! Each fault lasts until it has been felt, and is over once every kind of work succeeds again.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::jobs::JOBS;
use super::world::{World, policy};
use crate::harness::*;

pub type Fault = (&'static str, fn(&mut World));

pub const OUTAGES: [Fault; 8] = [
    ("Vault is sealed", World::seal_vault),
    ("Vault is restarted", World::restart_vault),
    (ROTATION, World::rotate_key),
    ("DNS stalls", World::stall_dns),
    ("origins reset", World::reset_origins),
    ("the SOC hangs", World::hang_soc),
    ("the disk fills", World::fill_disk),
    ("the policy reloads", World::reload_policy),
];
pub const KILLS: [Fault; 2] =
    [("the proxy is killed", World::kill_proxy), ("the mediator is killed", World::kill_mediator)];

const ROTATION: &str = "the key rotates";
const SANDBOXES: usize = 4;
/// How often each kind of work must succeed between two faults.
const RECOVERY: usize = 8;

/// Stops the sandboxes, even if the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl World {
    pub fn under_load(&mut self, mut random: Rng, faults: impl FnOnce(&mut Self)) {
        let load = self.load.clone();
        let stopped = AtomicBool::new(false);
        thread::scope(|threads| {
            let _stop = Stop(&stopped);
            for _ in 0..SANDBOXES {
                let load = &load;
                let stopped = &stopped;
                let mut random = random.fork();
                threads.spawn(move || {
                    while !stopped.load(SeqCst) {
                        load.work(&mut random);
                        // A pace, which leaves the machine to other tests too.
                        thread::sleep(Duration::from_millis(3));
                    }
                });
            }
            faults(self);
        });
    }

    /// The SOC's hang and the change of key go on beside the faults that follow them.
    pub fn round(&mut self, faults: &[Fault], random: &mut Rng) {
        let mut faults = faults.to_vec();
        random.shuffle(&mut faults);
        self.recover();
        let old_key = self.load.ledger().kid.clone();
        for (name, fault) in &faults {
            let start = Instant::now();
            eprint!("{name}");
            fault(self);
            self.recover();
            eprintln!(": {:.1?}", start.elapsed());
        }
        self.soc.answer(200);
        if faults.iter().any(|(name, _)| *name == ROTATION) {
            wait_until("the new key to sign", || self.load.ledger().kid != old_key);
        }
        self.verifier.call(&self.gate.token()).is(200);
    }

    fn recover(&self) {
        self.feel(&JOBS.map(|(job, _, status)| (job, status)), RECOVERY);
    }

    /// Waits until each job has ended with its status `times` more.
    #[track_caller]
    fn feel(&self, outcomes: &[(&'static str, u16)], times: usize) {
        let count = |outcome| self.load.ledger().outcomes.get(outcome).copied().unwrap_or(0);
        for (outcome, before) in Vec::from_iter(outcomes.iter().map(|it| (it, count(it)))) {
            wait_until(&format!("{outcome:?}"), || count(outcome) >= before + times);
        }
    }

    fn seal_vault(&mut self) {
        self.vault.seal();
        self.feel(&[("token", 503), ("plain", 200)], 3);
        self.vault.unseal();
    }

    fn restart_vault(&mut self) {
        self.vault.restart();
        self.feel(&[("token", 503), ("plain", 200)], 3);
        self.vault.unseal();
    }

    fn rotate_key(&mut self) {
        self.vault.write("transit/keys/portcullis/rotate", json!({}));
    }

    fn stall_dns(&mut self) {
        self.gate.dns.stall(true);
        self.load.generation.fetch_add(1, SeqCst);
        let host = format!("http://stalled.web.test:{}/", self.web.port());
        Curl::new(&host).args(["--proxy", &self.proxy.said("proxy listening on ")]).send().is(504);
        self.gate.dns.stall(false);
        self.load.generation.fetch_add(1, SeqCst);
    }

    fn reset_origins(&mut self) {
        self.echo.reset(true);
        let seen = self.web.requests().len();
        self.web.hang();
        self.web.wait_for_requests(seen + 1);
        self.web.die();
        self.api.die();
        self.feel(&[("tunnel", 0), ("plain", 502)], 3);
        self.echo.reset(false);
        self.web.answer(200);
        self.web.revive();
        self.api.revive();
    }

    fn hang_soc(&mut self) {
        self.soc.hang();
    }

    fn fill_disk(&mut self) {
        let start = Instant::now();
        let filler = self.disk.path.join("filler");
        let mut file = File::create(&filler).unwrap();
        // A file that a service deletes makes room again.
        let mut fill = || {
            let error = io::copy(&mut io::repeat(1), &mut file).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::StorageFull);
        };
        wait_until("readiness to fail", || {
            fill();
            self.readiness() == [503, 503]
        });
        self.feel(&[("token", 503), ("forbidden", 403)], 10);
        drop(file);
        fs::remove_file(filler).unwrap();
        wait_until("readiness", || self.readiness() == [200, 200]);
        self.load.ledger().disk_was_full.push(start..Instant::now());
    }

    fn reload_policy(&mut self) {
        self.gate.write("policy.toml", policy(self.load.ports, false));
        self.feel(&[("wide", 403)], 1);
        *self.load.narrow.write().unwrap() = true;
        let rejections = || self.gate.metric("mediator", &["events_total", "policy.rejected"]);
        let before = rejections();
        self.gate.write("policy.toml", policy(self.load.ports, true) + "[[allow");
        wait_until("a rejection", || rejections() > before);
        self.feel(&[("wide", 403)], 10);
        *self.load.narrow.write().unwrap() = false;
        self.gate.write("policy.toml", policy(self.load.ports, true));
    }

    fn kill_proxy(&mut self) {
        self.proxy.kill();
        self.feel(&[("plain", 0), ("token", 200)], 3);
        self.proxy = self.disk.start(&self.gate, "proxy");
    }

    fn kill_mediator(&mut self) {
        self.gate.process.kill();
        self.feel(&[("token", 0), ("plain", 200), ("forbidden", 403)], 3);
        self.gate.process = self.disk.start(&self.gate, "mediator");
    }
}
