//! curl, the HTTP client of every test.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Ca, Run, command};

pub struct Curl(Command);

/// The last answer that curl got: the proxy's own, if it refused a tunnel.
#[derive(Debug)]
pub struct Response {
    /// 0 if there was no answer.
    pub status: u16,
    pub head: String,
    pub body: String,
    /// curl's own complaint.
    pub error: String,
}

impl Curl {
    pub fn new(url: &str) -> Self {
        let mut curl = command("curl");
        curl.args(["--disable", "--silent", "--show-error", "--globoff", url]);
        Self(curl)
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.0.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn unix_socket(self, socket: &Path) -> Self {
        self.args(["--unix-socket"]).args([socket])
    }

    pub fn trust(self, ca: &Ca) -> Self {
        self.args(["--cacert"]).args([ca.file()])
    }

    pub fn json(self, body: &Value) -> Self {
        self.args(["--header", "Content-Type: application/json", "--data-raw", &body.to_string()])
    }

    #[track_caller]
    pub fn send(mut self) -> Response {
        let heads = NamedTempFile::new().unwrap();
        let curl = self.0.arg("--dump-header").arg(heads.path()).run();
        let heads = fs::read_to_string(heads.path()).unwrap();
        let head = heads.trim_end().rsplit("\r\n\r\n").next().unwrap_or_default().to_owned();
        let status = head.split(' ').nth(1).and_then(|status| status.parse().ok()).unwrap_or(0);
        // A tunnel's 200 is no success if what went through it then failed.
        let status = if status == 200 && curl.code != Some(0) { 0 } else { status };
        Response { status, head, body: curl.stdout, error: curl.stderr }
    }
}

impl Response {
    /// Asserts the status.
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}{}\n\n{}", self.error, self.head, self.body);
        self
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        match headers.find(|(found, _)| found.eq_ignore_ascii_case(name)) {
            Some((_, value)) => value.trim(),
            None => panic!("no {name} in {self:?}"),
        }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}
