//! Mixed load through every fault, in a seeded order. docs/testing.md has the method.

mod client;
mod echo;
mod faults;
mod hostile;
mod jobs;
mod ledger;
mod load;
mod neighbour;
mod stall;
mod usage;
mod world;

use std::time::{Duration, Instant};

use faults::{KILLS, OUTAGES};
use world::World;

#[test]
fn the_gate_keeps_its_promises_through_every_fault() {
    let seed = setting("SOAK_SEED", 1);
    let half = Duration::from_secs(setting("SOAK_SECONDS", 0)) / 2;
    eprintln!("SOAK_SEED={seed}");
    let mut world = World::start();
    let mut random = fastrand::Rng::with_seed(seed);

    world.under_load(random.fork(), |world| {
        let end = Instant::now() + half;
        world.round(&KILLS, &mut random);
        while Instant::now() < end {
            world.round(&[&OUTAGES[..], &KILLS].concat(), &mut random);
        }
        // A new process grows as it first meets each fault, and a kill would hide a leak.
        world.round(&OUTAGES, &mut random);
    });
    let before = world.usage_at_rest();
    world.under_load(random.fork(), |world| {
        let end = Instant::now() + half;
        world.round(&OUTAGES, &mut random);
        while Instant::now() < end {
            world.round(&OUTAGES, &mut random);
        }
    });

    world.assert_nothing_forbidden_left();
    world.assert_all_is_accounted_for();
    world.assert_usage_returns_to(before);
    eprintln!("{:?}", world.load.ledger().outcomes);
}

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} is not a number"));
    std::env::var(name).map_or(default, parse)
}
