//! How large a policy may be.

use portcullis_files::{Size, Source};

/// A policy past one of these is not loaded.
#[derive(Clone, Copy, Debug)]
pub struct PolicyLimits {
    /// The whole text.
    pub size: Size,
    /// Allows and denies, those of presets included.
    pub rules: u32,
    /// One `host_regex`.
    pub pattern: Size,
}

impl Default for PolicyLimits {
    fn default() -> Self {
        Self { size: Source::DEFAULT_LIMIT, rules: 100_000, pattern: Size(1 << 10) }
    }
}
