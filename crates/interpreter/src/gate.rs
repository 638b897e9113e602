//! What the gate, and not the sandbox, says of a run's session.

use std::collections::HashMap;

use http::{Method, StatusCode};
use parking_lot::Mutex;
use portcullis_api::session::{Allow, QuarantineRequest, RefusedCredential};
use portcullis_api::summary::{LiveSummary, Traffic};
use portcullis_api::{Client, ClientError, SessionId};
use portcullis_sandbox::RunRecord;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::interpreter::Failure;

pub(crate) struct Gate {
    id: SessionId,
    /// `None` under `--network none`.
    admin: Option<Client>,
    /// How often each `what` and `reason` has been told so far.
    told: Mutex<HashMap<(String, String), u64>>,
}

#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Refusal {
    /// `host:port`, or a credential's name.
    pub(crate) what: String,
    pub(crate) reason: String,
    pub(crate) count: u64,
}

#[derive(Default, Serialize)]
pub(crate) struct Spend {
    input_tokens: u64,
    output_tokens: u64,
    bytes_sent: u64,
    bytes_received: u64,
}

impl Gate {
    pub(crate) async fn of(run: &RunRecord) -> Result<Self, Failure> {
        let admin = run.gate.as_ref().map(|gate| Client::new(&gate.admin_socket));
        let gate = Self { id: run.id.clone(), admin, told: Mutex::default() };
        if let Err(ClientError::Refused { status: StatusCode::NOT_FOUND, body }) =
            gate.summary().await
        {
            return Err(Failure::Other(format!(
                "{body}\nif the gate is of an earlier release, restart it with this one"
            )));
        }
        Ok(gate)
    }

    pub(crate) async fn allow(&self, allow: &Allow) -> Result<(), Failure> {
        if portcullis_sandbox::is_of_this_host(&allow.host) {
            let host = &allow.host;
            let why = format!("inside, {host} is the sandbox's own; allow it from the start");
            return Err(Failure::Other(why));
        }
        self.post("allow", allow).await
    }

    pub(crate) async fn quarantine(&self, request: &QuarantineRequest) -> Result<(), Failure> {
        // With no network, there is nothing to cut.
        if self.admin.is_none() { Ok(()) } else { self.post("quarantine", request).await }
    }

    pub(crate) async fn spend(&self) -> Result<Spend, Failure> {
        Ok(Spend::of(&self.summary().await?.traffic))
    }

    /// Those since the last time. While the gate is away there are none, and they come later.
    pub(crate) async fn new_refusals(&self) -> Vec<Refusal> {
        match self.summary().await {
            Ok(summary) => self.untold(&summary.traffic, &summary.refused_credentials),
            Err(_) => Vec::new(),
        }
    }

    /// Both lists have the latest first, and the answer has it last.
    pub(crate) fn untold(&self, traffic: &Traffic, tokens: &[RefusedCredential]) -> Vec<Refusal> {
        let hosts = traffic.refused_hosts.iter().rev().map(|it| {
            let port = it.port.map(|port| format!(":{port}")).unwrap_or_default();
            (format!("{}{port}", it.host), it.reason, it.count)
        });
        let tokens = tokens.iter().rev().map(|it| (it.credential.clone(), it.reason, it.count));
        let mut order = Vec::new();
        let mut counts = HashMap::<_, u64>::new();
        for (what, reason, count) in hosts.chain(tokens) {
            let key = (what, reason.to_string());
            if !counts.contains_key(&key) {
                order.push(key.clone());
            }
            *counts.entry(key).or_default() += count;
        }
        let mut told = self.told.lock();
        let untold = order.into_iter().filter_map(|key| {
            let before = told.get(&key).copied().unwrap_or_default();
            // A count that has fallen is that of a service that was restarted.
            let count = counts[&key].checked_sub(before).unwrap_or(counts[&key]);
            (count > 0).then_some(Refusal { what: key.0, reason: key.1, count })
        });
        let untold = untold.collect();
        *told = counts;
        untold
    }

    async fn summary(&self) -> Result<LiveSummary, ClientError> {
        match &self.admin {
            Some(admin) => self.call(admin, Method::GET, "summary", None::<&()>).await,
            None => Ok(LiveSummary::default()),
        }
    }

    async fn post(&self, action: &str, body: &impl Serialize) -> Result<(), Failure> {
        let no_gate = || Failure::Other("this sandbox was started with no network".into());
        let admin = self.admin.as_ref().ok_or_else(no_gate)?;
        self.call::<IgnoredAny>(admin, Method::POST, action, Some(body)).await?;
        Ok(())
    }

    async fn call<T: DeserializeOwned>(
        &self,
        admin: &Client,
        method: Method,
        action: &str,
        body: Option<&impl Serialize>,
    ) -> Result<T, ClientError> {
        admin.call(method, &format!("/v1/sessions/{}/{action}", self.id), body).await
    }
}

impl Spend {
    pub(crate) fn of(traffic: &Traffic) -> Self {
        let &Traffic { input_tokens, output_tokens, bytes_sent, bytes_received, .. } = traffic;
        Self { input_tokens, output_tokens, bytes_sent, bytes_received }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_refusal_is_told_once_also_across_a_restart() {
        let gate = Gate { id: "job".parse().unwrap(), admin: None, told: Mutex::default() };
        let untold = |count: u64| {
            let refused = json!({"host": "a.test", "port": 443, "reason": "host_not_allowed", "count": count, "last_at": "2026-01-01T00:00:00Z"});
            let refused_hosts = vec![serde_json::from_value(refused).unwrap()];
            let refusals = gate.untold(&Traffic { refused_hosts, ..Traffic::default() }, &[]);
            Vec::from_iter(refusals.into_iter().map(|it| format!("{} {}", it.what, it.count)))
        };
        assert_eq!(untold(2), ["a.test:443 2"]);
        assert!(untold(2).is_empty());
        assert_eq!(untold(5), ["a.test:443 3"]);
        assert_eq!(untold(1), ["a.test:443 1"]);
    }
}
