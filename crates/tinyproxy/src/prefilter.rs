//! What a conf says about destinations that rules cannot: `ConnectPort` and `FilterURLs`.

use std::sync::Arc;

use http::Uri;
use portcullis_policies::{Denial, Prefilter, Reason, Rule, Target};
use regex::bytes::{RegexSet, RegexSetBuilder};

use crate::filter::FilterPattern;

const MAX_COMPILED: usize = 256 << 20;

pub(crate) struct UrlFilter {
    patterns: RegexSet,
    kind: ListKind,
}

pub(crate) enum ListKind {
    Allowlist,
    /// With a rule for each pattern, so that a denial can name its line.
    Blocklist(Vec<Arc<Rule>>),
}

/// With no `connect_ports`, a CONNECT may ask for any port.
pub(crate) fn new(connect_ports: Vec<u16>, urls: Option<UrlFilter>) -> Prefilter {
    Prefilter::new(move |target, url| {
        let is_connect = url.is_none();
        if is_connect && !connect_ports.is_empty() && !connect_ports.contains(&target.port) {
            return Err(Denial::new(Reason::PortNotAllowed, None));
        }
        match &urls {
            Some(urls) => urls.check(&text_to_match(target, url)),
            None => Ok(()),
        }
    })
}

impl UrlFilter {
    pub(crate) fn new(patterns: &[FilterPattern], kind: ListKind) -> Result<Self, regex::Error> {
        let mut set = RegexSetBuilder::new(patterns.iter().map(|it| format!("^(?:{})$", it.regex)));
        set.unicode(false).case_insensitive(true).size_limit(MAX_COMPILED);
        Ok(Self { patterns: set.build()?, kind })
    }

    fn check(&self, text: &str) -> Result<(), Denial> {
        let first_match = self.patterns.matches(text.as_bytes()).iter().next();
        match (&self.kind, first_match) {
            (ListKind::Allowlist, None) => Err(Denial::new(Reason::HostNotAllowed, None)),
            (ListKind::Blocklist(rules), Some(index)) => {
                Err(Denial::new(Reason::HostDenied, rules.get(index)))
            }
            (ListKind::Allowlist, Some(_)) | (ListKind::Blocklist(_), None) => Ok(()),
        }
    }
}

/// The host is the canonical one, so that another spelling cannot get past a pattern.
fn text_to_match(target: &Target, url: Option<&Uri>) -> String {
    let Some(url) = url else { return target.to_string() };
    let authority = match url.port() {
        Some(_) => target.to_string(),
        None => target.host.to_string(),
    };
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    format!("http://{authority}{}{query}", url.path())
}
