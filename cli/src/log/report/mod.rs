//! `portcullis log report`.

use std::collections::BTreeMap;

use super::Source;
use crate::{Answer, ConfigFlag, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    source: Source,
}

pub(super) fn run(config: &ConfigFlag, args: &Args) -> anyhow::Result<Answer> {
    let mut counts = BTreeMap::<_, u64>::new();
    let damage = args.source.open(config)?.scan(|event| {
        let count = counts.entry(event.kind).or_default();
        *count = count.saturating_add(event.count);
    })?;
    if damage.lines > 0 {
        output::note(format_args!("warning: {damage}"));
    }
    for (kind, count) in counts {
        output::line(format_args!("{count:>10} {kind}"))?;
    }
    Ok(Answer::Yes)
}
