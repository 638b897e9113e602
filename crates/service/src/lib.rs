//! What the proxy and the mediator both need: the config, the policies in force, sockets, health, and
//! an orderly start and end.
//!
//! Start at [`run`].

mod health;
#[cfg(target_env = "gnu")]
mod heap;
pub mod http;
mod life;
mod listen;
mod notify;
mod private;
mod reload;
mod stream;
mod supervise;

pub use health::Health;
pub use life::{Context, Shutdown, run, run_confined};
pub use listen::Listener;
pub use private::{Private, Slot, deliver_alerts, start_deliverer};
pub use stream::Stream;
pub use supervise::{is_supervised, supervise};
