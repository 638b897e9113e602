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
    /// The user that the proxy runs as, if it is not the mediator's. No other may use `link_socket`.
    pub proxy_uid: Option<u32>,
    /// The unix socket for the orchestrator, which only our user can use. Default: admin.sock in `state_dir`.
    pub admin_socket: Option<PathBuf>,
    /// Where each session's folder of sockets is made. Default: sessions in `state_dir`.
    pub sessions_dir: Option<PathBuf>,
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
            .chain(&mut self.admin_socket)
            .chain(&mut self.sessions_dir)
    }
}
