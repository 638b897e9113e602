//! `portcullis mediator`.

use crate::{Answer, ConfigFlag};

pub(crate) fn run(config: &ConfigFlag) -> anyhow::Result<Answer> {
    portcullis_service::run("mediator", config.loader(), portcullis_mediator::start)?;
    Ok(Answer::Yes)
}
