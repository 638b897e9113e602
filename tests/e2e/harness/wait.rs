//! Waiting on conditions, and the two assertions that most tests need.

use std::time::{Duration, Instant};

use serde_json::Value;

/// How long anything may take on a busy machine before the test fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        // The pause grows, so that a long wait doesn't run into a rate limit.
        std::thread::sleep((start.elapsed() / 10).max(Duration::from_millis(5)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Whether `value` has every field of the object `fields`. A null matches a missing field.
pub fn has_fields(value: &Value, fields: &Value) -> bool {
    fields.as_object().unwrap().iter().all(|(name, expected)| value[name] == *expected)
}

#[track_caller]
pub fn assert_fields(value: &Value, fields: Value) {
    assert!(has_fields(value, &fields), "expected {fields}\nin {value}");
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}
