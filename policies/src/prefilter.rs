//! A check that runs before a policy's rules, for what rules cannot say.

use std::fmt;
use std::sync::Arc;

use http::Uri;

use crate::{Denial, Target};

type Check = dyn Fn(&Target, Option<&Uri>) -> Result<(), Denial> + Send + Sync;

/// It can only refuse: it has no way to make a [`Permit`](crate::Permit).
#[derive(Clone)]
pub struct Prefilter(Arc<Check>);

impl Prefilter {
    /// `check` gets the URL of a plain request to the proxy, and none for a CONNECT.
    pub fn new(
        check: impl Fn(&Target, Option<&Uri>) -> Result<(), Denial> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(check))
    }

    pub(crate) fn check(&self, target: &Target, url: Option<&Uri>) -> Result<(), Denial> {
        (self.0)(target, url)
    }
}

impl fmt::Debug for Prefilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Prefilter")
    }
}
