//! One node's gate, and its pods.

use crate::harness::*;

/// In `agents`, `research` allows the origin and `idle` nothing. No namespace may name `admin`.
pub struct Node<'c> {
    pub gate: Gate,
    pub pods: Pods<'c>,
    origin: Origin,
}

pub struct Pods<'c> {
    pub cluster: &'c Cluster,
    pub node: &'static str,
}

impl<'c> Node<'c> {
    pub fn start(cluster: &'c Cluster, node: &'static str) -> Self {
        Self::with(cluster, node, |setup| setup)
    }

    pub fn with(cluster: &'c Cluster, node: &'static str, more: impl Fn(Setup) -> Setup) -> Self {
        let origin = Origin::http("api.test");
        let pods = Pods { cluster, node };
        let setup = pods.connect(Setup::new()).config(
            "policies = { research = 'open.toml', admin = 'open.toml', idle = 'policy.toml' }
             kubernetes.namespaces.agents = ['research', 'idle']",
        );
        setup.write("open.toml", origin.rule());
        Self { gate: more(setup).serve(), pods, origin }
    }

    /// Waits until a request from 127.0.0.`caller` gets this status.
    #[track_caller]
    pub fn gets(&self, caller: u8, status: u16) {
        wait_until(&format!("{status} for the caller {caller}"), || {
            let curl = self.gate.curl(&self.origin.url("/"));
            curl.args(["--interface", &address(caller)]).send().status == status
        });
    }

    pub fn sessions(&self) -> Vec<Value> {
        let mut list = self.gate.admin("GET", "/v1/sessions", Value::Null).is(200).json();
        serde_json::from_value(list["sessions"].take()).unwrap()
    }

    /// Starts a pod under `research`, and returns its session once that works.
    #[track_caller]
    pub fn admit(&self, name: &str, caller: u8) -> Session {
        self.pods.run(name, Some("research"), caller);
        self.session_at(caller)
    }

    #[track_caller]
    pub fn session_at(&self, caller: u8) -> Session {
        self.gets(caller, 200);
        Session(self.sessions().into_iter().find(|it| it["address"] == address(caller)).unwrap())
    }

    #[track_caller]
    pub fn ended(&self, session: &Session, why: &str) {
        let event =
            self.gate.event(json!({"type": "session.ended", "session": session.field("id")}));
        assert_contains(event["detail"].as_str().unwrap(), &[why]);
    }

    #[track_caller]
    pub fn refused(&self, caller: u8, why: &str) {
        wait_until(why, || {
            let events =
                self.gate.events(json!({"type": "session.refused", "caller": address(caller)}));
            events.iter().any(|it| it["detail"].as_str().unwrap().contains(why))
        });
    }
}

impl Pods<'_> {
    /// As the chart's service account.
    pub fn connect(&self, setup: Setup) -> Setup {
        setup.write("token", self.cluster.token_of("portcullis", "portcullis"));
        let api = self.cluster.url();
        let ca = self.cluster.certificate();
        let node = self.node;
        setup.config(&format!(
            "kubernetes = {{ api = '{api}', node = '{node}', token_file = 'token', ca_file = {ca:?} }}"
        ))
    }

    #[track_caller]
    pub fn run(&self, name: &str, policy: Option<&str>, caller: u8) {
        self.create("agents", name, policy, false);
        self.show("agents", name, &[&address(caller)]);
    }

    #[track_caller]
    pub fn create(&self, namespace: &str, name: &str, policy: Option<&str>, host_network: bool) {
        let labels = policy.map(|policy| json!({"portcullis/policy": policy}));
        let context = json!({
            "runAsNonRoot": true, "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
        });
        let pod = json!({
            "metadata": {"name": format!("{}-{name}", self.node), "labels": labels},
            "spec": {
                "nodeName": self.node, "hostNetwork": host_network,
                "containers": [{"name": "agent", "image": "agent", "securityContext": context}],
            },
        });
        self.cluster
            .curl(&format!("/api/v1/namespaces/{namespace}/pods"))
            .json(&pod)
            .send()
            .is(201);
    }

    /// Reports the pod's addresses, as its kubelet would.
    #[track_caller]
    pub fn show(&self, namespace: &str, name: &str, addresses: &[&str]) {
        let all: Vec<_> = addresses.iter().map(|ip| json!({"ip": ip})).collect();
        let status = json!({"status": {"phase": "Running", "podIP": addresses[0], "podIPs": all}});
        self.cluster.patch(&(self.path(namespace, name) + "/status"), status);
    }

    #[track_caller]
    pub fn finish(&self, name: &str, phase: &str) {
        self.cluster
            .patch(&(self.path("agents", name) + "/status"), json!({"status": {"phase": phase}}));
    }

    #[track_caller]
    pub fn label(&self, name: &str, policy: Option<&str>) {
        let patch = json!({"metadata": {"labels": {"portcullis/policy": policy}}});
        self.cluster.patch(&self.path("agents", name), patch);
    }

    /// With a grace period the pod stays, terminating, since no kubelet confirms its end.
    #[track_caller]
    pub fn delete(&self, name: &str, grace: u32) {
        let path = format!("{}?gracePeriodSeconds={grace}", self.path("agents", name));
        self.cluster.curl(&path).args(["--request", "DELETE"]).send().is(200);
    }

    fn path(&self, namespace: &str, name: &str) -> String {
        format!("/api/v1/namespaces/{namespace}/pods/{}-{name}", self.node)
    }
}

pub fn address(caller: u8) -> String {
    format!("127.0.0.{caller}")
}
