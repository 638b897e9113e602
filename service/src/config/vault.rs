//! `[vault]`: where Vault is, and how the mediator logs in.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VaultConfig {
    pub address: String,
    pub token_file: Option<PathBuf>,
    pub signing_key: String,
}

impl VaultConfig {
    pub(super) fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.token_file.iter_mut()
    }
}
