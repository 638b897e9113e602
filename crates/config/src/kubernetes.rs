//! `[vault] kubernetes`: logging in as the pod's service account.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::VaultPath;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Kubernetes {
    /// The role in Vault.
    pub role: VaultPath,
    /// Where the method is enabled, under auth/. Default: "kubernetes".
    #[serde(default = "default_mount")]
    pub mount: VaultPath,
    /// The service account's token. It is read again at each login.
    #[serde(default = "default_token_file")]
    pub token_file: PathBuf,
    /// Whom `vault-setup` binds the role to.
    pub service_account: Option<ServiceAccount>,
}

/// A service account, as "namespace/name".
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct ServiceAccount {
    pub namespace: String,
    pub name: String,
}

fn default_mount() -> VaultPath {
    VaultPath("kubernetes".to_owned())
}

pub(crate) fn default_token_file() -> PathBuf {
    "/var/run/secrets/kubernetes.io/serviceaccount/token".into()
}

impl TryFrom<String> for ServiceAccount {
    type Error = &'static str;

    /// Holds no `*` or comma, either of which would bind the role to more than one account.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let path = VaultPath::try_from(text).ok();
        match path.as_ref().and_then(|path| path.as_str().split_once('/')) {
            Some((namespace, name)) if !name.contains('/') => {
                Ok(Self { namespace: namespace.to_owned(), name: name.to_owned() })
            }
            _ => Err("this is not one service account\nwrite it as \"NAMESPACE/NAME\""),
        }
    }
}
