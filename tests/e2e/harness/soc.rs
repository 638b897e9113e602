//! The SOC's webhook: an origin that reads what it gets as alerts.

use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use hyper::Request;
use serde_json::Value;

use super::{Origin, has_fields, wait_for};

pub struct Soc(Origin);

impl Soc {
    pub const SECRET: &str = "whsec_cG9ydGN1bGxpcyB0ZXN0cyBzaWduIHdpdGggdGhpcyE=";

    pub fn start() -> Self {
        Self(Origin::http("127.0.0.1"))
    }

    /// Every alert so far, repeated deliveries included.
    pub fn alerts(&self) -> Vec<Value> {
        self.requests().iter().map(event).collect()
    }

    /// Waits for an alert with these fields.
    #[track_caller]
    pub fn alert(&self, fields: Value) -> Value {
        event(&self.delivery(fields))
    }

    /// Waits for an alert with these fields, and returns the request that carried it.
    #[track_caller]
    pub fn delivery(&self, fields: Value) -> Request<Bytes> {
        wait_for(&format!("an alert with {fields}"), || {
            self.requests().into_iter().find(|request| has_fields(&event(request), &fields))
        })
    }
}

fn event(request: &Request<Bytes>) -> Value {
    serde_json::from_slice(request.body()).unwrap()
}

impl Deref for Soc {
    type Target = Origin;

    fn deref(&self) -> &Origin {
        &self.0
    }
}

impl DerefMut for Soc {
    fn deref_mut(&mut self) -> &mut Origin {
        &mut self.0
    }
}
