//! Finds the rules for a host in time that does not grow with the policy.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use aho_corasick::{AhoCorasick, BuildError, PatternID};

use crate::host_regex::AnyOf;
use crate::rule::{HostMatcher, Rule};
use crate::{Host, HostPattern};

/// Positions in [`RuleSet::rules`].
type Bucket = Vec<usize>;

#[derive(Debug, Default)]
pub(crate) struct RuleSet {
    rules: Vec<Arc<Rule>>,
    exact: HashMap<Host, Bucket>,
    subdomains: HashMap<Box<str>, Bucket>,
    /// A regex runs only on hosts that have one of its rarest required texts. These must end the host.
    suffixes: HashMap<Box<[u8]>, Bucket>,
    suffix_lengths: BTreeSet<usize>,
    /// These may stand anywhere in it. One bucket for each.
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
                for text in regex.required.iter().flat_map(|it| &it.texts) {
                    *uses.entry(text).or_default() += 1;
                }
            }
        }
        let mut set = Self::default();
        let mut by_trigger = HashMap::<&[u8], Bucket>::new();
        for (position, rule) in rules.iter().enumerate() {
            match &rule.hosts {
                HostMatcher::Pattern(HostPattern::Exact(host)) => {
                    set.exact.entry(host.clone()).or_default().push(position);
                }
                HostMatcher::Pattern(HostPattern::Subdomains(domain)) => {
                    set.subdomains.entry(domain.as_str().into()).or_default().push(position);
                }
                HostMatcher::Regex(regex) => match rarest(&regex.required, &uses) {
                    Some(AnyOf { texts, is_suffix: true }) => {
                        for text in texts {
                            set.suffix_lengths.insert(text.len());
                            let bucket = set.suffixes.entry(text.clone());
                            bucket.or_insert_with(|| Bucket::with_capacity(1)).push(position);
                        }
                    }
                    Some(AnyOf { texts, .. }) => {
                        for text in texts {
                            by_trigger.entry(text).or_default().push(position);
                        }
                    }
                    None => set.always.push(position),
                },
            }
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
        for trigger in self.triggers_in(&text) {
            found.extend(&self.triggered[trigger]);
        }
        for length in self.suffix_lengths.range(..=text.len()) {
            let suffix = &text.as_bytes()[text.len() - length..];
            found.extend(self.suffixes.get(suffix).into_iter().flatten());
        }
        found.extend(self.exact.get(host).into_iter().flatten());
        if matches!(host, Host::Name(_)) && !self.subdomains.is_empty() {
            let parents = text.match_indices('.').map(|(dot, _)| &text[dot + 1..]);
            found.extend(parents.filter_map(|domain| self.subdomains.get(domain)).flatten());
        }
        found.sort_unstable();
        found.dedup();
        found.retain(|&position| match &self.rules[position].hosts {
            HostMatcher::Regex(regex) => {
                regex.try_match(&text).unwrap_or(!self.rules[position].is_allow())
            }
            HostMatcher::Pattern(_) => true,
        });
        found.into_iter().map(|position| &self.rules[position])
    }

    /// Each once, however often the host repeats it.
    fn triggers_in(&self, host: &str) -> BTreeSet<PatternID> {
        let found = self.triggers.iter().flat_map(|triggers| triggers.find_overlapping_iter(host));
        found.map(|trigger| trigger.pattern()).collect()
    }

    pub(crate) fn rules(&self) -> &[Arc<Rule>] {
        &self.rules
    }
}

/// The texts that the fewest other regexes share, and among those the longest.
fn rarest<'r>(required: &'r [AnyOf], uses: &HashMap<&[u8], usize>) -> Option<&'r AnyOf> {
    required.iter().min_by_key(|any_of| {
        let most_uses = any_of.texts.iter().map(|text| uses[&**text]).max();
        (most_uses, Reverse(any_of.shortest()))
    })
}

#[cfg(test)]
mod tests {
    use portcullis_files::Source;

    use crate::{Policy, Target};

    #[test]
    fn a_regex_whose_branches_share_no_text_runs_only_on_hosts_with_a_branchs() {
        let rule = |n| format!(r"{{ host_regex = '([a-z]+\.)*(app{n}\.one|img{n}\.two)' }},");
        let text = format!("allow = [{}]", String::from_iter((0..3).map(rule)));
        let policy = Policy::parse(&Source::new("policy", &text)).unwrap();
        assert!(policy.rules.always.is_empty() && policy.rules.triggers.is_none());
        assert!(policy.rules.suffixes.values().all(|bucket| bucket.len() == 1));
        for (host, is_allowed) in [("a.app1.one", true), ("img2.two", true), ("app1.two", false)] {
            assert_eq!(policy.decide(&Target::parse(host, Some(443)).unwrap()).is_ok(), is_allowed);
        }
    }

    #[test]
    fn a_text_that_something_may_follow_is_not_taken_for_a_suffix() {
        for (regex, host) in [
            (r"one\.test(\.uk)?", "one.test.uk"),
            (r"(one\.test|two\.[a-z]+)", "two.uk"),
            (r"(one\.test|two\.test)[0-9]*", "two.test2"),
            (r"(one\.)+[a-z]", "one.one.x"),
            (r"one\.test$|other", "one.test"),
        ] {
            let text = format!("deny = [{{ host_regex = '{regex}' }}]");
            let policy = Policy::parse(&Source::new("policy", &text)).unwrap();
            assert_eq!(
                policy.rules.matching(&super::Host::parse(host).unwrap()).count(),
                1,
                "{regex}"
            );
        }
    }
}
