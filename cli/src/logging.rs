//! The program's own log, on standard error. `PORTCULLIS_LOG` chooses how much.

use std::io::{self, Write};

use portcullis_events::stderr;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::fmt::{self, MakeWriter};
use tracing_subscriber::prelude::*;

const VARIABLE: &str = "PORTCULLIS_LOG";
/// The start of all our crates' names.
const OURS: &str = "portcullis";
/// The crates that log.
const PARTS: [&str; 7] = ["proxy", "mediator", "sandbox", "service", "events", "config", "confine"];

pub(crate) fn start() -> anyhow::Result<()> {
    let chosen = parse(&std::env::var(VARIABLE).unwrap_or_default())?;
    let is_debug = chosen.iter().any(|(_, level)| level > Level::INFO);
    // Dependencies are never heard, whatever was chosen: some log requests, secrets included.
    let only_ours = filter_fn(|metadata| metadata.target().starts_with(OURS));
    let lines = fmt::layer().with_writer(Stderr).log_internal_errors(false);
    let lines = match is_debug {
        true => lines.boxed(),
        false => lines.without_time().with_target(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(chosen).with(only_ours).init();
    Ok(())
}

/// A list such as `debug`, or `warn,proxy::upstream=debug`.
fn parse(text: &str) -> anyhow::Result<Targets> {
    let mut default = LevelFilter::INFO;
    let mut targets = Targets::new();
    for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        let (module, level) = part.rsplit_once('=').unwrap_or(("", part));
        let Some(level) = level.trim().parse().ok().filter(|_| !level.trim().is_empty()) else {
            anyhow::bail!(
                "{VARIABLE} has {part:?}, which names no level\n\
                write error, warn, info or debug, or choose for a part, like proxy=debug"
            );
        };
        match module.trim().trim_start_matches(OURS).trim_start_matches(['_', '-']) {
            "" => default = level,
            module if !PARTS.contains(&module.split("::").next().unwrap_or_default()) => {
                anyhow::bail!("{VARIABLE} has {part:?}, but the parts are {}", PARTS.join(", "))
            }
            module => targets = targets.with_target(format!("{OURS}_{module}"), level),
        }
    }
    Ok(targets.with_target(OURS, default))
}

struct Stderr;

/// The subscriber hands it each line in one piece.
struct Line(fn(&[u8]));

impl MakeWriter<'_> for Stderr {
    type Writer = Line;

    fn make_writer(&self) -> Line {
        Line(stderr::write)
    }

    fn make_writer_for(&self, metadata: &Metadata<'_>) -> Line {
        Line(if *metadata.level() > Level::INFO { stderr::write_debug } else { stderr::write })
    }
}

impl Write for Line {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_is_chosen_for_all_or_for_a_part() {
        for (text, proxy, mediator) in [
            ("", false, false),
            ("DEBUG", true, true),
            ("portcullis=debug", true, true),
            ("proxy=debug", true, false),
            ("debug, portcullis_proxy::upstream=warn", false, true),
        ] {
            let targets = parse(text).unwrap();
            let is_on = |target| targets.would_enable(target, &Level::DEBUG);
            assert_eq!(is_on("portcullis_proxy::upstream::dial"), proxy, "{text}");
            assert_eq!(is_on("portcullis_mediator"), mediator, "{text}");
            assert!(!is_on("hyper"), "{text}");
        }
        for (text, error) in
            [("loud", "no level"), ("proxy=", "no level"), ("prxy=debug", "proxy, ")]
        {
            assert!(parse(text).unwrap_err().to_string().contains(error), "{text}");
        }
    }
}
