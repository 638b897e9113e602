//! The fast parts of `bench/run race`. The first line of standard input is a [`Role`] in JSON.
//! Every address is on loopback: only ports can be chosen.

mod bodies;
mod callers;
mod dns;
mod floor;
mod origins;
mod requests;
mod tunnels;

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Role {
    Floor { port: u16 },
    Origins(origins::Origins),
    Callers(callers::Job),
}

fn main() -> Result<()> {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match serde_json::from_str(&line)? {
        Role::Floor { port } => floor::relay(port),
        Role::Origins(origins) => runtime()?.block_on(origins.serve()),
        Role::Callers(job) => runtime()?.block_on(job.run()),
    }
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}
