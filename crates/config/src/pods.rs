//! `[kubernetes]`: sessions for the pods of one node.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use portcullis_files::Period;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::fixed::differing;
use crate::kubernetes::default_token_file;

/// The keys of `[kubernetes]` that are fixed at start.
#[derive(Clone, Debug)]
pub struct PodsConfig {
    pub node: Option<String>,
    pub api: Option<String>,
    pub token_file: PathBuf,
    pub ca_file: PathBuf,
    pub ttl: Duration,
}

impl PodsConfig {
    pub(crate) fn changed_keys(&self, new: &Self) -> Vec<&'static str> {
        let Self { node, api, token_file, ca_file, ttl } = self;
        differing([
            ("kubernetes.node", *node != new.node),
            ("kubernetes.api", *api != new.api),
            ("kubernetes.token_file", *token_file != new.token_file),
            ("kubernetes.ca_file", *ca_file != new.ca_file),
            ("kubernetes.ttl", *ttl != new.ttl),
        ])
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "PodsConfig")]
pub(crate) struct PodsTable {
    /// For each namespace, the names under `[policies]` that its pods may have as their label.
    pub(crate) namespaces: BTreeMap<String, BTreeSet<String>>,
    /// The node whose pods get sessions. Default: $NODE_NAME.
    pub(crate) node: Option<String>,
    /// The API server's https URL. Default: the one in a pod's environment.
    pub(crate) api: Option<String>,
    /// The service account's token. It is read again for each request.
    #[serde(default = "default_token_file")]
    pub(crate) token_file: PathBuf,
    /// The only PEM certificates to trust for the API server.
    #[serde(default = "default_ca_file")]
    pub(crate) ca_file: PathBuf,
    /// How long a session outlasts the API's last word on its pod. Default: "5m".
    pub(crate) ttl: Option<Period>,
}

fn default_ca_file() -> PathBuf {
    default_token_file().with_file_name("ca.crt")
}

impl PodsTable {
    /// The fixed keys, and `namespaces`.
    pub(crate) fn split(self) -> (PodsConfig, BTreeMap<String, BTreeSet<String>>) {
        let ttl = self.ttl();
        let Self { namespaces, node, api, token_file, ca_file, ttl: _ } = self;
        (PodsConfig { node, api, token_file, ca_file, ttl }, namespaces)
    }

    fn ttl(&self) -> Duration {
        self.ttl.unwrap_or(Period::seconds(300)).0
    }

    /// Each is a key and what is wrong with it.
    pub(crate) fn faults(&self, policies: &BTreeMap<String, PathBuf>) -> Vec<(&str, String)> {
        let unknown = self.namespaces.values().flatten().filter(|it| !policies.contains_key(*it));
        let mut faults: Vec<_> = unknown
            .map(|it| ("namespaces", format!("there is no policy {it:?}\nadd it under [policies]")))
            .collect();
        let is_https = |text: &String| Url::parse(text).is_ok_and(|url| url.scheme() == "https");
        if !self.api.as_ref().is_none_or(is_https) {
            let message = "this is not an https URL\nwrite one like \"https://10.96.0.1:443\"";
            faults.push(("api", message.into()));
        }
        if !(3..=3600).contains(&self.ttl().as_secs()) {
            faults.push(("ttl", "this is out of range\nwrite from \"3s\" to \"1h\"".into()));
        }
        faults
    }
}
