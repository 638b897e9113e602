//! What the proxy and the mediator both need: the config, the policies in force, sockets, health, and
//! an orderly start and end.
//!
//! Start at [`run`].

mod check;
pub mod config;
mod confine;
mod health;
#[cfg(target_env = "gnu")]
mod heap;
pub mod http;
mod known_gates;
mod life;
mod listen;
mod notify;
mod policies;
mod private;
mod rate;
mod reload;
mod session_rules;
mod store;
mod stream;
mod strikes;
mod supervise;
mod user_state;

pub use check::{Enforcer, Report};
pub use config::Config;
pub use confine::{Filter, SystemCalls, run_confined};
pub use health::Health;
pub use known_gates::known_gate_files;
pub use life::{Context, Shutdown, run};
pub use listen::Listener;
pub use policies::Policies;
pub use portcullis_api::Peer;
pub use private::{Private, Slot, deliver_alerts, start_deliverer};
pub use rate::PerMinute;
pub use session_rules::SessionRules;
pub use store::Store;
pub use stream::Stream;
pub use strikes::Strikes;
pub use supervise::{is_supervised, supervise};
pub use user_state::user_state_dir;
