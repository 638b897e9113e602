//! `portcullis proxy`.

use crate::{Answer, ConfigFlag};

pub(crate) fn run(config: &ConfigFlag) -> anyhow::Result<Answer> {
    portcullis_service::run("proxy", config.load()?, portcullis_proxy::start)?;
    Ok(Answer::Yes)
}
