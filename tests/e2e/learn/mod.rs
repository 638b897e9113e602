//! Report mode, and the policies that `learn` proposes.

mod logs;
mod mode;
mod offline;
mod progress;
mod registries;

use crate::harness::*;

const REPORT: &str = "mode = 'report'\n";

/// A gate in report mode, whose address guard lets the names under `.test` reach loopback.
fn reporting(rules: &str) -> Setup {
    let setup = Setup::new().config("proxy.internal = { '*.test' = ['127.0.0.0/8'] }");
    setup.policy(&format!("{REPORT}{rules}"))
}

/// The rules in force in a proposal, which `check` must pass.
#[track_caller]
fn checked(setup: &Setup, proposal: &str) -> Value {
    setup.write("proposal.toml", proposal);
    setup.portcullis(&["check", "proposal.toml"]).run().exits(0);
    toml::from_str(proposal).unwrap()
}
