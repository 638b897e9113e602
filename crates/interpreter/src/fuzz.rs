//! The target of `fuzz/run`. It panics if its property fails, and says whether the input got that far.

use crate::intake::{Intake, Taken};
use crate::wire;

type Target = fn(&[u8]) -> bool;

pub const FUZZ_TARGETS: &[(&str, Target)] = &[("guest", check)];

/// The input is what the sandbox writes. Whatever we take of it reaches a client as one line of JSON.
fn check(input: &[u8]) -> bool {
    let mut intake = Intake::default();
    let mut reached = false;
    for line in str::from_utf8(input).unwrap_or_default().lines() {
        let Some((_, report)) = wire::decode(line) else { break };
        if let Some(Taken::Event(event)) = intake.take(report) {
            let passed_on = serde_json::to_string(&event).unwrap_or_default();
            assert!(passed_on.starts_with('{') && !passed_on.contains('\n'), "{event:?}");
            reached = true;
        }
    }
    reached
}
