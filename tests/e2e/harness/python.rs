//! Independent judges of what we sign: PyJWT, and the Standard Webhooks library.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use bytes::Bytes;
use hyper::Request;
use serde_json::{Value, json};

use super::tools::installed;
use super::{AUDIENCE, Curl, Gate, ISSUER, Process, Response, Run, checkout, command};

/// Runs a script in `python/` with the packages of tests/requirements.txt.
pub fn python(script: &str) -> Command {
    let mut python = command(installed().join("venv/bin/python"));
    python.arg(checkout().join("tests/e2e/harness/python").join(script));
    python
}

/// A script on the host that gets another command as its arguments, with that command's variables.
pub fn driven_by(script: &Path, driven: &Command) -> Command {
    let mut python = command(installed().join("venv/bin/python"));
    python.arg(script).arg(driven.get_program()).args(driven.get_args());
    python.envs(driven.get_envs().filter_map(|(name, value)| Some((name, value?))));
    python.current_dir(driven.get_current_dir().unwrap_or("/".as_ref()));
    python
}

/// The event in a delivery, or `None` if the library rejects its signature.
#[track_caller]
pub fn verify_webhook(secret: &str, delivery: &Request<Bytes>) -> Option<Value> {
    let headers = delivery.headers().iter();
    let headers: HashMap<_, _> =
        headers.map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
    let body = str::from_utf8(delivery.body()).unwrap();
    let input = json!({"secret": secret, "headers": headers, "body": body});
    let verifier = python("verify_webhook.py").env("DELIVERY", input.to_string()).run();
    verifier.exits(0);
    Some(verifier.json()).filter(|event| !event.is_null())
}

/// An API that checks bearer tokens against a gate's JWKS.
pub struct Api(Process);

impl Api {
    /// The API that `billing` tokens are for.
    pub fn billing(gate: &Gate) -> Self {
        Self::start(gate, AUDIENCE)
    }

    pub fn start(gate: &Gate, audience: &str) -> Self {
        let jwks = gate.url_of("mediator", "/.well-known/jwks.json");
        Self(python("api.py").args([&jwks, ISSUER, audience]).start())
    }

    /// 200 with the token's `header` and `claims`, or 401 with PyJWT's `error`.
    #[track_caller]
    pub fn call(&self, token: &str) -> Response {
        Curl::new(&self.0.said("listening on ")).args(["--oauth2-bearer", token]).send()
    }
}
