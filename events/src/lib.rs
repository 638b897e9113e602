//! Events, the audit log that stores them, and the alert sinks that read it.

mod event;

pub use event::{Event, Kind, Severity};
