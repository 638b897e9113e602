//! `[mediator]`.

use std::path::PathBuf;

use anyhow::Context as _;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Address;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MediatorConfig {
    /// The unix socket for sandboxes. Default: mediator.sock in `state_dir`.
    pub socket: Option<PathBuf>,
    /// The unix socket for the proxy. Default: link.sock in `state_dir`.
    pub link_socket: Option<PathBuf>,
    /// The user that the proxy runs as, if it is not the mediator's. No other may use `link_socket`.
    pub proxy_uid: Option<u32>,
    /// The same by name, in place of `proxy_uid`.
    pub proxy_user: Option<String>,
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
    /// The uid that `proxy_uid` or `proxy_user` names.
    pub fn find_proxy_uid(&self) -> anyhow::Result<Option<u32>> {
        let Some(name) = &self.proxy_user else { return Ok(self.proxy_uid) };
        let user = nix::unistd::User::from_name(name).ok().flatten();
        let user =
            user.with_context(|| format!("`proxy_user` is {name:?}, but there is no such user"))?;
        Ok(Some(user.uid.as_raw()))
    }

    pub(crate) fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.socket
            .iter_mut()
            .chain(&mut self.link_socket)
            .chain(&mut self.introspection_secret_file)
            .chain(&mut self.admin_socket)
            .chain(&mut self.sessions_dir)
    }
}
