//! Hands libFuzzer's inputs to the target that `FUZZ_TARGET` names. Built by `fuzz/run`.

#![cfg(fuzzing)]
#![no_main]

use std::sync::LazyLock;

#[expect(clippy::expect_used, reason = "libFuzzer owns `main`, so there is none to return from")]
static TARGET: LazyLock<fn(&[u8]) -> bool> = LazyLock::new(|| {
    let all = [
        portcullis_events::FUZZ_TARGETS,
        portcullis_inspect::FUZZ_TARGETS,
        portcullis_interpreter::FUZZ_TARGETS,
        portcullis_policies::FUZZ_TARGETS,
        portcullis_proxy::FUZZ_TARGETS,
        portcullis_scan::FUZZ_TARGETS,
        portcullis_tinyproxy::FUZZ_TARGETS,
    ];
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let found = all.into_iter().flatten().find(|(name, _)| *name == wanted);
    found.expect("FUZZ_TARGET must name a folder of fuzz/seeds").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TARGET(input);
});
