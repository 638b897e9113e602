//! The targets of `fuzz/run`. Each panics if its property fails, and says whether the input got that far.

type Target = fn(&[u8]) -> bool;

pub const FUZZ_TARGETS: &[(&str, Target)] =
    &[("host", crate::host::fuzz::check), ("path", crate::request::fuzz::check)];
