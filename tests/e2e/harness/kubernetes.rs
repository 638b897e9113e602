//! A real Kubernetes API server on its own etcd. It has no nodes, so no pod runs.

use std::fs;
use std::path::PathBuf;

use rcgen::KeyPair;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Curl, Port, Process, Run, command, wait_until};

const ADMIN: &str = "admin-token";

pub struct Cluster {
    _servers: [Process; 2],
    ports: [Port; 3],
    folder: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        let (ports, folder) = ([(); 3].map(|()| Port::reserve()), TempDir::new().unwrap());
        let key = KeyPair::generate().unwrap();
        let tls = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        for (name, content) in [
            ("accounts.key", key.serialize_pem()),
            ("accounts.pub", key.public_key_pem()),
            ("tls.key", tls.signing_key.serialize_pem()),
            ("tls.crt", tls.cert.pem()),
            ("tokens.csv", format!("{ADMIN},admin,1,system:masters\n")),
        ] {
            fs::write(folder.path().join(name), content).unwrap();
        }
        let start = |program: &str, flags: String| {
            command(program).args(flags.split_whitespace()).current_dir(&folder).start()
        };
        let [api, store, peers] = ports.each_ref().map(Port::number);
        let etcd = format!(
            "--data-dir=etcd --log-level=error --unsafe-no-fsync
             --listen-client-urls=http://127.0.0.1:{store} --advertise-client-urls=http://127.0.0.1:{store}
             --listen-peer-urls=http://127.0.0.1:{peers} --initial-advertise-peer-urls=http://127.0.0.1:{peers}
             --initial-cluster=default=http://127.0.0.1:{peers}"
        );
        let server = format!(
            "--etcd-servers=http://127.0.0.1:{store} --bind-address=127.0.0.1 --secure-port={api}
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --permit-address-sharing
             --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv
             --authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24
             --service-account-issuer=https://cluster.test --service-account-key-file=accounts.pub
             --service-account-signing-key-file=accounts.key"
        );
        let servers = [start("etcd", etcd), start("kube-apiserver", server)];
        let cluster = Self { _servers: servers, ports, folder };
        wait_until("the API server", || {
            cluster.curl("/api/v1/namespaces/default").send().status == 200
        });
        cluster
    }

    /// What Vault's Kubernetes method needs in order to review this cluster's tokens.
    pub fn vault_config(&self) -> Value {
        json!({
            "kubernetes_host": format!("https://{}", self.ports[0].address()),
            "kubernetes_ca_cert": fs::read_to_string(self.certificate()).unwrap(),
            "token_reviewer_jwt": ADMIN,
            "disable_local_ca_jwt": true,
        })
    }

    /// Makes a service account in the namespace `default`, and returns a token of it.
    #[track_caller]
    pub fn create_account(&self, name: &str) -> String {
        let accounts = "/api/v1/namespaces/default/serviceaccounts";
        self.curl(accounts).json(&json!({"metadata": {"name": name}})).send().is(201);
        let made = self.curl(&format!("{accounts}/{name}/token")).json(&json!({"spec": {}})).send();
        made.is(201).json()["status"]["token"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn delete_account(&self, name: &str) {
        let account = format!("/api/v1/namespaces/default/serviceaccounts/{name}");
        self.curl(&account).args(["--request", "DELETE"]).send().is(200);
    }

    fn curl(&self, path: &str) -> Curl {
        let curl = Curl::new(&format!("https://{}{path}", self.ports[0].address()));
        curl.args(["--oauth2-bearer", ADMIN, "--cacert"]).args([self.certificate()])
    }

    fn certificate(&self) -> PathBuf {
        self.folder.path().join("tls.crt")
    }
}
