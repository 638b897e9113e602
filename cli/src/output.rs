//! Data goes to standard output, and all other words to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use portcullis_files::Invalid;
use serde::Serialize;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Prints a line of data. A closed pipe is not an error: the reader has seen enough.
pub(crate) fn line(text: impl Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

pub(crate) fn json(value: &impl Serialize) -> io::Result<()> {
    line(serde_json::to_string_pretty(value)?)
}

/// Says something to the person, in one write so that two processes don't mix their lines.
pub(crate) fn note(text: impl Display) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub(crate) fn error(error: &anyhow::Error) {
    match error.downcast_ref::<Invalid>() {
        Some(invalid) => note(invalid),
        None => note(format_args!("error: {error:#}")),
    }
}

/// Only our own crates are heard: some dependencies log requests, secrets included.
pub(crate) fn log_to_stderr() {
    let ours = Targets::new().with_target("portcullis", tracing::Level::INFO);
    let lines =
        tracing_subscriber::fmt::layer().with_writer(io::stderr).without_time().with_target(false);
    tracing_subscriber::registry().with(lines.log_internal_errors(false)).with(ours).init();
}
