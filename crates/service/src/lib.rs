//! A service's life: listeners, health, reloads, supervision, and an orderly start and end.
//!
//! Start at [`run`].

mod bounded;
mod context;
mod generation;
mod handover;
mod health;
#[cfg(target_env = "gnu")]
mod heap;
pub mod http;
mod life;
mod listen;
mod notify;
mod private;
mod queues;
mod reload;
mod retired;
mod shutdown;
mod slots;
mod socket_owner;
mod state_dir;
mod stop_signals;
mod stream;
mod supervise;
mod supervised;

pub use context::Context;
pub use handover::Successor;
pub use health::Health;
pub use life::{Launch, Service, audit_options, run};
pub use listen::{Listener, check_listeners};
pub use private::{Private, PrivateFolders, Slot, deliver_alerts, start_deliverer};
pub use queues::Queues;
pub use shutdown::Shutdown;
pub use slots::{HeldSlot, SetAside, Slots, descriptor_limit};
pub use socket_owner::socket_owner;
pub use stream::{Stream, has_hung_up};
pub use supervise::supervise;
