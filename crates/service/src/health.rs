//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use prometheus::{Registry, TextEncoder};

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

    pub fn router(&self) -> Router {
        Router::new()
            .route("/healthz", any(async || "ok\n"))
            .route("/readyz", any(readiness))
            .route("/metrics", any(metrics))
            .with_state(self.clone())
    }
}

async fn readiness(State(health): State<Health>) -> (StatusCode, String) {
    let causes: Vec<String> =
        health.checks.lock().iter().filter_map(|check| check().err()).collect();
    if causes.is_empty() {
        return (StatusCode::OK, "ready\n".to_owned());
    }
    (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {}\n", causes.join("; ")))
}

async fn metrics(State(health): State<Health>) -> Response {
    match TextEncoder::new().encode_to_string(&health.registry.gather()) {
        Ok(metrics) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
