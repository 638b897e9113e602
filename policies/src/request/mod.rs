//! The terms of a rule that look inside a tunnel, and what they make of one request.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod path;

use std::sync::Arc;

use http::Method;
use portcullis_files::Size;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::rule::Terms;
use crate::{Denial, Permit, Reason, Rule, Scope};
use path::Readings;

pub(crate) use path::PathPattern;

/// A credential that the proxy sets on a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Injection {
    pub credential: String,
    /// For a `jwt`.
    pub scopes: Vec<Scope>,
}

/// An HTTP method, such as "POST".
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub(crate) struct MethodName(pub(crate) Method);

impl Terms {
    /// Whether it allows only some requests.
    pub(crate) fn is_narrow(&self) -> bool {
        !self.methods.is_empty() || !self.paths.is_empty()
    }

    pub(crate) fn needs_requests(&self) -> bool {
        self.is_narrow() || self.inject.is_some() || self.scan
    }

    fn admits(&self, method: &Method, path: Option<&Readings>) -> bool {
        let on_path = |pattern: &PathPattern| path.is_some_and(|path| pattern.matches(path));
        (self.methods.is_empty() || self.methods.iter().any(|listed| listed.0 == method))
            && (self.paths.is_empty() || self.paths.iter().any(on_path))
    }
}

impl Permit {
    /// Whether the proxy has to see each request, and so open a tunnel's TLS.
    pub fn intercepts_tls(&self) -> bool {
        let injects = self.rules.iter().any(|rule| rule.injection().is_some());
        injects || self.all_terms().any(|terms| terms.is_narrow() || terms.scan)
    }

    /// Whether some requests are refused by their method or path.
    pub fn is_narrow(&self) -> bool {
        self.all_terms().any(Terms::is_narrow)
    }

    /// The permit for one request. The policy's rules, the session's and the guards each have to admit it.
    pub fn admit(mut self, method: &Method, path: &str, over_tls: bool) -> Result<Self, Denial> {
        let refuse = |rule: Option<&Arc<Rule>>, why| Denial {
            why: Some(why),
            ..Denial::new(Reason::RequestNotAllowed, rule)
        };
        if self.is_narrow() {
            let path = Readings::of(path);
            let why = match path {
                Some(_) => "the policy allows only other methods or paths on this host",
                None => "its path has a dot segment, a doubled slash or an ambiguous encoding",
            };
            let among = |rules| {
                admitting(rules, method, path.as_ref()).map_err(|rule| refuse(Some(rule), why))
            };
            let (of_policy, of_session) = self.rules.split_at(self.shared);
            among(&self.guards)?;
            let admitting = [among(of_policy)?, among(of_session)?].concat();
            self.admitting = Some(admitting);
        }
        let Some(injection) = self.injection() else { return Ok(self) };
        if self.terms().filter_map(|terms| terms.inject.as_ref()).any(|other| other != injection) {
            return Err(refuse(self.rule(), "two rules would inject different credentials"));
        }
        // Passed on with no credential, it could carry an attacker's own.
        if !over_tls {
            return Err(refuse(
                self.rule(),
                "its rule injects a credential, which is never done over plain HTTP",
            ));
        }
        Ok(self)
    }

    /// What to inject, once a request has been admitted.
    pub fn injection(&self) -> Option<&Injection> {
        self.terms().find_map(|terms| terms.inject.as_ref())
    }

    pub fn scans(&self) -> bool {
        self.all_terms().any(|terms| terms.scan)
    }

    /// Every one of these applies.
    pub fn upload_limits(&self) -> impl Iterator<Item = (&Arc<Rule>, Size)> {
        let rules = self.rules.iter().chain(&self.guards);
        rules.filter_map(|rule| Some((rule, rule.terms()?.upload_limit?)))
    }
}

/// Where any rule is narrow, the broader ones add nothing. If none admits it, gives the first narrow one.
fn admitting<'r>(
    rules: &'r [Arc<Rule>],
    method: &Method,
    path: Option<&Readings>,
) -> Result<Vec<Arc<Rule>>, &'r Arc<Rule>> {
    let narrow = || rules.iter().filter(|rule| rule.terms().is_some_and(Terms::is_narrow));
    let Some(first) = narrow().next() else { return Ok(rules.to_vec()) };
    let admits = |rule: &&Arc<Rule>| rule.terms().is_some_and(|terms| terms.admits(method, path));
    let admitting: Vec<_> = narrow().filter(admits).cloned().collect();
    if admitting.is_empty() { Err(first) } else { Ok(admitting) }
}

impl TryFrom<String> for MethodName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.trim().to_ascii_uppercase();
        let method = name
            .parse()
            .ok()
            .filter(|_| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-'));
        method.map(Self).ok_or_else(|| {
            format!("{text:?} is not a method\nlist each by itself, like [\"GET\", \"POST\"]")
        })
    }
}
