//! The rules that a session brings with it.

use portcullis_api::link::{Base, Terms};
use portcullis_files::Source;
use portcullis_policies::{Policy, PolicyLimits, Presets};

/// They never change, so each service parses them once. The default allows nothing.
#[derive(Debug, Default)]
pub struct SessionRules {
    /// For [`Base::Own`].
    pub(crate) policy: Option<Policy>,
    /// `None` if the rules cannot be read, as under lower limits than at the session's start.
    pub(crate) presets: Option<Presets>,
}

impl SessionRules {
    pub fn parse(terms: &Terms, limits: PolicyLimits) -> Result<Self, String> {
        let policy = match &terms.base {
            Base::Own(own) => {
                let parsed = Policy::parse_within(&Source::new(&own.name, &own.text), limits);
                Some(parsed.map_err(|invalid| invalid.to_string())?)
            }
            _ => None,
        };
        Ok(Self { policy, presets: Some(Presets::named(&terms.presets)?) })
    }

    pub fn is_readable(&self) -> bool {
        self.presets.is_some()
    }

    /// For terms that were accepted earlier.
    pub fn or_nothing(terms: &Terms, limits: PolicyLimits) -> Self {
        Self::parse(terms, limits).unwrap_or_else(|why| {
            tracing::error!("a session may do nothing, since its rules cannot be read: {why}");
            Self::default()
        })
    }
}
