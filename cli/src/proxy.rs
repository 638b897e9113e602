//! `portcullis proxy`.

use crate::{Answer, ConfigFlag};

pub(crate) fn run(config: &ConfigFlag) -> anyhow::Result<Answer> {
    portcullis_service::run("proxy", config.loader(), portcullis_proxy::start)?;
    Ok(Answer::Yes)
}
