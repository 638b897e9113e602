//! What tests are made of. Each part cleans up when dropped, so a test has no teardown.

mod curl;
mod dns;
mod gate;
mod namespace;
mod origin;
mod port;
mod process;
mod python;
mod setup;
mod soc;
mod tcp;
mod tls;
mod tools;
mod vault;
mod wait;

pub use curl::{Curl, Response};
pub use gate::Gate;
pub use namespace::Namespace;
pub use origin::Origin;
pub use port::Port;
pub use process::{Process, Run};
pub use python::{Api, verify_webhook};
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use setup::{AUDIENCE, BILLING, ISSUER, Setup, allow, read_audit_log};
pub use soc::Soc;
pub use tcp::{TcpOrigin, connect, read_to_end};
pub use tls::Ca;
pub use tools::{PORTCULLIS, checkout, command};
pub use vault::{APPROLE, TOKEN_FILE, Vault};
pub use wait::{assert_contains, assert_fields, has_fields, wait_for, wait_until};
