//! Reading and writing our files: decoding, diagnostics, units, secrets, atomic writes and
//! versioned stores.
//!
//! This crate's Rust API is internal to Portcullis.

mod atomic;
mod certificates;
mod nearest;
mod open;
mod problem;
mod redact;
mod render;
mod reserve;
mod secret;
mod source;
mod store;
mod syntax_error;
mod text;
mod throwaway;
mod units;
mod user_state;

pub use atomic::write_atomically;
pub use certificates::read_certificates;
pub use nearest::nearest;
pub use open::{open_file, open_files_with, refusing_pipes};
pub use problem::{Invalid, Problem};
pub use render::is_unprintable;
pub use secret::read_secret;
pub use source::{Location, Source};
pub use store::{Damaged, NotStored, Store};
pub use text::{decode, read_text};
pub use throwaway::mark_throwaway;
pub use units::{Period, Size};
pub use user_state::{user_state_dir, xdg_state_dir};
