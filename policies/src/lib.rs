//! Host names, address classes, rules, and the allow-or-deny decision. Deciding does no I/O.
//!
//! Start at [`Policy::decide`].
//!
//! This crate's Rust API is internal to Portcullis.

mod address;
mod admit;
mod alphabet;
mod api;
mod denial;
mod file;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod grant;
mod guards;
mod host;
mod host_regex;
mod host_shape;
mod include;
mod index;
mod limits;
mod lint;
mod load;
mod outline;
mod pattern;
mod permit;
mod policy;
mod prefilter;
mod preset;
mod rate;
mod reason;
mod request;
mod rule;
mod scan;
mod session;
mod strikes;
mod suffix;
mod target;
mod test_case;

#[cfg(test)]
mod replay;
#[cfg(any(test, fuzzing))]
pub use fuzz::FUZZ_TARGETS;

pub use address::{LOOPBACK, Network, is_metadata, is_public};
pub use alphabet::{can_match_a_host, can_match_within};
pub use api::{Api, ApiRules, Need, Repo};
pub use denial::Denial;
pub use file::Tunnel;
pub use grant::{Grant, Scope};
pub use host::{Host, HostName, InvalidHost};
pub use host_regex::HostRegex;
pub use limits::PolicyLimits;
pub use outline::{ApiOutline, Outline};
pub use pattern::HostPattern;
pub use permit::Permit;
pub use policy::Policy;
pub use prefilter::Prefilter;
pub use preset::{Interception, PinnedPreset};
pub use rate::PerMinute;
pub use reason::Reason;
pub use request::Injection;
pub use rule::{AddressMode, HostMatcher, Rule};
pub use scan::Scan;
pub use session::{Presets, Quarantine};
pub use strikes::Strikes;
pub use suffix::is_shared_suffix;
pub use target::Target;
pub use test_case::{TestCase, Verdict};
