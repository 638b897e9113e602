//! The allowlist proxy. Its Rust API is internal, and changes freely.
//!
//! A module uses only those below it, which `tests/layers.rs` checks:
//!
//! ```text
//! service, link, explain    start and reload; follow the mediator; ask for a verdict offline
//! listener                  accept; HTTP/1, HTTP/2 and TLS interception, each turning bytes into an intent
//! exchange                  tunnel and relay; a request through a chain of body filters
//! upstream                  resolve, address guard, dial, parent, TLS client, pool
//! transfer                  bodies and buffers on either side, charged to their caller
//! account                   who is calling, their access and limits, their flows, and `authorize`
//! refusal                   every way to say no, knowing no wire format
//! ```
//!
//! Follow a request from `listener/request.rs`.

mod account;
mod descriptors;
mod exchange;
mod explain;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod link;
mod listener;
mod metrics;
mod refusal;
#[cfg(test)]
mod replay;
mod service;
mod transfer;
mod upstream;

pub use explain::{Explainer, Explanation};
#[cfg(any(test, fuzzing))]
pub use fuzz::FUZZ_TARGETS;
pub use listener::ca_certificate;
pub use service::ProxyService;
