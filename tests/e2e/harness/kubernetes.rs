//! A real Kubernetes API server on its own etcd. It has no nodes, so no pod runs.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rcgen::KeyPair;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Curl, Port, Process, Response, Run, command, wait_until};

const ADMIN: &str = "admin-token";

pub struct Cluster {
    pub etcd: Process,
    _server: Process,
    ports: [Port; 3],
    folder: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        let ports = [(); 3].map(|()| Port::reserve());
        let folder = TempDir::new().unwrap();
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
             --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/16
             --service-account-issuer=https://cluster.test --service-account-key-file=accounts.pub
             --service-account-signing-key-file=accounts.key"
        );
        let etcd = start("etcd", etcd);
        let _server = start("kube-apiserver", server);
        let cluster = Self { etcd, _server, ports, folder };
        wait_until("the API server", || {
            cluster.curl("/api/v1/namespaces/default").send().status == 200
        });
        cluster
    }

    /// What Vault's Kubernetes method needs in order to review this cluster's tokens.
    pub fn vault_config(&self) -> Value {
        json!({
            "kubernetes_host": self.url(),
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
        self.token_of("default", name)
    }

    #[track_caller]
    pub fn delete_account(&self, name: &str) {
        let account = format!("/api/v1/namespaces/default/serviceaccounts/{name}");
        self.curl(&account).args(["--request", "DELETE"]).send().is(200);
    }

    /// A token of an account that exists.
    #[track_caller]
    pub fn token_of(&self, namespace: &str, name: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let made = self.curl(&path).json(&json!({"spec": {}})).send();
        made.is(201).json()["status"]["token"].as_str().unwrap().to_owned()
    }

    /// Creates the object in a YAML document of block style. An unknown field is an error.
    #[track_caller]
    pub fn create(&self, yaml: &str) -> Response {
        let field = |start| yaml.lines().find_map(|line| line.strip_prefix(start));
        let version = field("apiVersion: ").unwrap();
        let root = if version == "v1" { "api" } else { "apis" };
        let namespace =
            field("  namespace: ").map(|it| format!("/namespaces/{}", it.trim_matches('"')));
        let kinds = field("kind: ").unwrap().to_lowercase() + "s";
        let kinds = kinds.replace("policys", "policies").replace("classs", "classes");
        let namespace = namespace.unwrap_or_default();
        self.curl(&format!("/{root}/{version}{namespace}/{kinds}?fieldValidation=Strict"))
            .args(["--header", "Content-Type: application/yaml", "--data-raw", yaml])
            .send()
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) {
        let kind = "Content-Type: application/merge-patch+json";
        let args = ["--request", "PATCH", "--header", kind, "--data-raw", &patch.to_string()];
        self.curl(path).args(args).send().is(200);
    }

    /// helm, as the administrator. It knows no cluster of the user's.
    pub fn helm(&self) -> Command {
        let mut helm = command("helm");
        helm.env("HOME", self.folder.path()).env("KUBECONFIG", self.folder.path().join("none"));
        helm.env("HELM_KUBEAPISERVER", self.url()).env("HELM_KUBETOKEN", ADMIN);
        helm.env("HELM_KUBECAFILE", self.certificate());
        helm
    }

    /// As the administrator.
    pub fn curl(&self, path: &str) -> Curl {
        self.curl_as(ADMIN, path)
    }

    pub fn curl_as(&self, token: &str, path: &str) -> Curl {
        let curl = Curl::new(&(self.url() + path));
        curl.args(["--oauth2-bearer", token, "--cacert"]).args([self.certificate()])
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.ports[0].address())
    }

    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join("tls.crt")
    }
}
