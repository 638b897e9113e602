//! Callers that each do one thing after another, and time it. One wrong answer fails the job.
//! They print "ready", start at the next line of standard input, and print their figures.

use std::cell::Cell;
use std::io::stdin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::origins::WAKE_PORT;
use crate::requests::{Requests, Sender};
use crate::tunnels::{self, Route};
use crate::{bodies, loopback};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
pub(crate) struct Job {
    work: Work,
    /// The port that the callers dial.
    via: u16,
    /// The port that they ask for, on each of `hosts` in turn.
    port: u16,
    hosts: Vec<String>,
    callers: usize,
    /// Nothing more is begun after either of these.
    seconds: f64,
    count: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Work {
    Tunnel,
    Hello,
    Bulk,
    /// Keeps the tunnels until standard input ends, and then shows that each still works.
    Idle,
    Requests(Requests),
    /// As `Idle`, with event streams.
    Streams(Requests),
}

enum Held {
    Tunnel(TcpStream),
    Stream(Incoming),
}

impl Job {
    pub(crate) async fn run(self) -> Result<()> {
        let first_bytes = |host: &String| match self.work {
            Work::Hello => tunnels::client_hello(host),
            _ => Ok(tunnels::MESSAGE.to_vec()),
        };
        let messages = self.hosts.iter().map(first_bytes).collect::<Result<Vec<_>>>()?;
        let connections = try_join_all((0..self.callers).map(|_| self.connect()));
        let connections = timeout(PATIENCE, connections).await.context("no answer")??;
        println!("ready");
        stdin().read_line(&mut String::new())?;

        let begun = Cell::new(0);
        let start = Instant::now();
        let callers = connections.into_iter().map(|it| self.call(it, &messages, &begun, start));
        let patience = Duration::from_secs_f64(self.seconds) + PATIENCE;
        let done = timeout(patience, try_join_all(callers)).await.context("no answer")??;
        let seconds = start.elapsed().as_secs_f64();

        let (waits, idle): (Vec<_>, Vec<_>) = done.into_iter().unzip();
        let mut waits = waits.concat();
        waits.sort();
        let wait = |percent| waits.get(waits.len() * percent / 100).map(Duration::as_secs_f64);
        let count = waits.len();
        println!(
            "{}",
            json!({"count": count, "seconds": seconds, "p50": wait(50), "p99": wait(99)})
        );

        if matches!(self.work, Work::Idle | Work::Streams(_)) {
            stdin().read_line(&mut String::new())?;
            TcpStream::connect(loopback(WAKE_PORT)).await?;
            for held in idle.into_iter().flatten() {
                timeout(PATIENCE, held.check()).await??;
            }
        }
        Ok(())
    }

    fn route(&self, turn: usize) -> Route<'_> {
        Route { via: self.via, host: &self.hosts[turn], port: self.port }
    }

    /// One request that is not timed, so that no handshake counts as the cost of a request.
    async fn connect(&self) -> Result<Option<Sender>> {
        let mut kept_alive = None;
        if let Work::Requests(requests) = &self.work {
            requests.send(&self.route(0), &mut kept_alive).await?;
        }
        Ok(kept_alive)
    }

    async fn call(
        &self,
        mut kept_alive: Option<Sender>,
        messages: &[Vec<u8>],
        begun: &Cell<usize>,
        start: Instant,
    ) -> Result<(Vec<Duration>, Vec<Held>)> {
        let mut waits = Vec::new();
        let mut idle = Vec::new();
        while begun.get() < self.count && start.elapsed().as_secs_f64() < self.seconds {
            let turn = begun.replace(begun.get() + 1) % self.hosts.len();
            let route = self.route(turn);
            let asked = Instant::now();
            match &self.work {
                Work::Requests(requests) => requests.send(&route, &mut kept_alive).await?,
                Work::Streams(requests) => {
                    idle.push(Held::Stream(requests.open_stream(&route).await?))
                }
                Work::Bulk => tunnels::download(route.open().await?).await?,
                Work::Tunnel | Work::Hello | Work::Idle => {
                    let mut tunnel = route.open().await?;
                    tunnels::exchange(&mut tunnel, &messages[turn]).await?;
                    if matches!(self.work, Work::Idle) {
                        idle.push(Held::Tunnel(tunnel));
                    }
                }
            }
            waits.push(asked.elapsed());
        }
        Ok((waits, idle))
    }
}

impl Held {
    async fn check(self) -> Result<()> {
        match self {
            Self::Tunnel(mut tunnel) => tunnels::exchange(&mut tunnel, tunnels::MESSAGE).await,
            Self::Stream(body) => bodies::check_last_event(body).await,
        }
    }
}
