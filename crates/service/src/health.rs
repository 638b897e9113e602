//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;

use http::StatusCode;
use parking_lot::Mutex;
use prometheus::{Registry, TextEncoder};

use crate::http::{Response, respond, text};

type Check = Box<dyn Fn() -> Result<(), String> + Send>;

#[derive(Clone, Default)]
pub struct Health {
    registry: Registry,
    checks: Arc<Mutex<Vec<Check>>>,
}

impl Health {
    /// Where metrics are registered. Nothing that a caller chooses may be a label.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Makes readiness depend on `check`, whose error `/readyz` shows.
    pub fn require(&self, check: impl Fn() -> Result<(), String> + Send + 'static) {
        self.checks.lock().push(Box::new(check));
    }

    /// The answer, if the path is one of the three.
    pub fn route(&self, path: &str) -> Option<Response> {
        match path {
            "/healthz" => Some(text(StatusCode::OK, "ok\n")),
            "/readyz" => Some(self.readiness()),
            "/metrics" => {
                Some(match TextEncoder::new().encode_to_string(&self.registry.gather()) {
                    Ok(metrics) => respond(StatusCode::OK, prometheus::TEXT_FORMAT, metrics),
                    Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
                })
            }
            _ => None,
        }
    }

    fn readiness(&self) -> Response {
        let causes: Vec<String> =
            self.checks.lock().iter().filter_map(|check| check().err()).collect();
        match causes.is_empty() {
            true => text(StatusCode::OK, "ready\n"),
            false => {
                text(StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {}\n", causes.join("; ")))
            }
        }
    }
}
