//! `[mediator]`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Address;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MediatorConfig {
    /// The unix socket for sandboxes. Default: mediator.sock in `state_dir`.
    pub socket: Option<PathBuf>,
    /// The unix socket for the proxy. Default: link.sock in `state_dir`.
    pub link_socket: Option<PathBuf>,
    /// Where APIs fetch the keys; also metrics and health. It never mints.
    pub http: Option<Address>,
    /// The `iss` of every token: the URL under which APIs reach `http`.
    pub issuer: Option<String>,
    /// The secret that APIs send to introspect a token. Without it, none may.
    pub introspection_secret_file: Option<PathBuf>,
}

impl MediatorConfig {
    pub(super) fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.socket
            .iter_mut()
            .chain(&mut self.link_socket)
            .chain(&mut self.introspection_secret_file)
    }
}
