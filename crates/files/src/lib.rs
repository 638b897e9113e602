//! Reading and writing our files: decoding, diagnostics, units, secrets, atomic writes and
//! versioned stores.

mod atomic;
mod certificates;
mod open;
mod problem;
mod redact;
mod secret;
mod source;
mod store;
mod units;
mod user_state;

pub use atomic::write_atomically;
pub use certificates::read_certificates;
pub use open::{open_file, open_files_with};
pub use problem::{Invalid, Problem};
pub use secret::read_secret;
pub use source::{Location, Source, nearest};
pub use store::Store;
pub use units::{Period, Size};
pub use user_state::{user_state_dir, xdg_state_dir};
