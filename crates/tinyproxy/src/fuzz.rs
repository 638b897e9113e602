//! The targets of `fuzz/run`. Each panics if its property fails, and says whether the input got that far.

type Target = fn(&[u8]) -> bool;

pub const FUZZ_TARGETS: &[(&str, Target)] = &[("tinyproxy", crate::import::fuzz::check)];
