//! Finds the rules for a host in time that does not grow with the policy.

use std::collections::HashMap;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, BuildError};

use crate::rule::{HostMatcher, Rule};
use crate::{Host, HostPattern};

/// Positions in [`RuleSet::rules`].
type Bucket = Vec<usize>;

#[derive(Debug, Default)]
pub(crate) struct RuleSet {
    rules: Vec<Arc<Rule>>,
    exact: HashMap<Host, Bucket>,
    subdomains: HashMap<Box<str>, Bucket>,
    /// A regex runs only on hosts that contain its rarest required text. One bucket for each such text.
    triggers: Option<AhoCorasick>,
    triggered: Vec<Bucket>,
    /// Regexes that require no text run on every host.
    always: Bucket,
}

impl RuleSet {
    pub(crate) fn new(rules: Vec<Rule>) -> Result<Self, BuildError> {
        let mut uses = HashMap::<&[u8], usize>::new();
        for rule in &rules {
            if let HostMatcher::Regex(regex) = &rule.hosts {
                regex.required.iter().for_each(|text| *uses.entry(text).or_default() += 1);
            }
        }
        let mut set = Self::default();
        let mut by_trigger = HashMap::<&[u8], Bucket>::new();
        for (position, rule) in rules.iter().enumerate() {
            let bucket = match &rule.hosts {
                HostMatcher::Pattern(HostPattern::Exact(host)) => {
                    set.exact.entry(host.clone()).or_default()
                }
                HostMatcher::Pattern(HostPattern::Subdomains(domain)) => {
                    set.subdomains.entry(domain.as_str().into()).or_default()
                }
                HostMatcher::Regex(regex) => {
                    let texts = regex.required.iter().map(|text| &**text);
                    match texts.min_by_key(|text| (uses[text], usize::MAX - text.len())) {
                        Some(rarest) => by_trigger.entry(rarest).or_default(),
                        None => &mut set.always,
                    }
                }
            };
            bucket.push(position);
        }
        let (texts, triggered): (Vec<_>, Vec<_>) = by_trigger.into_iter().unzip();
        set.triggers = if texts.is_empty() { None } else { Some(AhoCorasick::new(texts)?) };
        set.triggered = triggered;
        set.rules = rules.into_iter().map(Arc::new).collect();
        Ok(set)
    }

    /// The rules that match `host` on some port, in the policy's order.
    pub(crate) fn matching(&self, host: &Host) -> impl Iterator<Item = &Arc<Rule>> + use<'_> {
        let text = host.text();
        let mut found = self.always.clone();
        for trigger in
            self.triggers.iter().flat_map(|triggers| triggers.find_overlapping_iter(&*text))
        {
            found.extend(&self.triggered[trigger.pattern()]);
        }
        found.extend(self.exact.get(host).into_iter().flatten());
        if matches!(host, Host::Name(_)) && !self.subdomains.is_empty() {
            let parents = text.match_indices('.').map(|(dot, _)| &text[dot + 1..]);
            found.extend(parents.filter_map(|domain| self.subdomains.get(domain)).flatten());
        }
        found.sort_unstable();
        found.dedup();
        found.retain(|&position| match &self.rules[position].hosts {
            HostMatcher::Regex(regex) => regex.matches(&text),
            HostMatcher::Pattern(_) => true,
        });
        found.into_iter().map(|position| &self.rules[position])
    }

    pub(crate) fn rules(&self) -> &[Arc<Rule>] {
        &self.rules
    }
}
