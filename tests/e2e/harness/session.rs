//! A session, used as its sandbox and as its orchestrator would.

use std::os::unix::net::UnixStream;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::wait::PATIENCE;
use super::{Curl, Response, Setup, Wire, assert_contains, connect};

/// The answer that created it.
pub struct Session(pub Value);

impl Setup {
    /// A call on the admin socket. A null body is left out.
    #[track_caller]
    pub fn admin(&self, method: &str, path: &str, body: Value) -> Response {
        let curl = Curl::new(&format!("http://localhost{path}")).args(["--request", method]);
        let curl = curl.unix_socket(&self.path("state/admin.sock"));
        if body.is_null() { curl.send() } else { curl.json(&body).send() }
    }

    #[track_caller]
    pub fn session(&self, request: Value) -> Session {
        Session(self.admin("POST", "/v1/sessions", request).is(201).json())
    }
}

impl Session {
    pub fn field(&self, name: &str) -> &str {
        self.0[name].as_str().unwrap()
    }

    /// Its path on the admin socket.
    pub fn route(&self, action: &str) -> String {
        format!("/v1/sessions/{}{action}", self.field("id"))
    }

    pub fn dial(&self) -> UnixStream {
        let stream = UnixStream::connect(self.field("proxy_socket")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    #[track_caller]
    pub fn tunnel(&self, authority: &str) -> UnixStream {
        let mut stream = self.dial();
        assert_contains(&connect(&mut stream, authority), &["HTTP/1.1 200 "]);
        stream
    }

    /// Asserts the status of a GET through its own proxy socket, and returns the body.
    #[track_caller]
    pub fn gets(&self, url: &str, status: u16) -> String {
        self.dial().say(format!("GET {url} HTTP/1.1\r\n\r\n")).answer(status)
    }

    /// curl, set to use the proxy with this session's password.
    pub fn curl(&self, url: &str) -> Curl {
        Curl::new(url).args(["--proxy", self.field("proxy_url")])
    }

    /// Asks its own mediator socket for `billing`.
    #[track_caller]
    pub fn ask_for_billing(&self) -> Response {
        let curl = Curl::new("http://localhost/v1/token")
            .unix_socket(Path::new(self.field("mediator_socket")));
        curl.json(&json!({"credential": "billing", "scope": "invoices:read"})).send()
    }
}

/// The claims of the token in an answer, unverified.
#[track_caller]
pub fn claims_in(answer: Response) -> Value {
    let token = answer.is(200).json()["access_token"].as_str().unwrap().to_owned();
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap())
        .unwrap()
}
