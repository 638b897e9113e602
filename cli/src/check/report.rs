//! All that is wrong with a config or a policy, found without starting anything.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use portcullis_config::{Config, Limits, Policies};
use portcullis_files::{Invalid, Problem, Source, nearest};
use portcullis_policies::{Policy, TestCase, Verdict};
use serde::Serialize;

/// Gives a test case's verdict from the code that enforces, which lies in the proxy.
pub(super) type Enforcer = fn(Arc<Config>, &Policy, &TestCase) -> Result<Verdict, String>;

#[derive(Debug, Default, Serialize)]
pub(super) struct Report {
    pub(super) ok: bool,
    file: String,
    rules: usize,
    grants: usize,
    tests: usize,
    /// The policies that say `mode = "report"`.
    report_mode: Vec<String>,
    problems: Vec<Problem>,
}

impl Report {
    /// Checks `file`, which is a config or a policy, or else the config. A policy is checked against
    /// `config` if there is one. The error is a file that could not be read.
    pub(super) fn check(
        file: Option<&Path>,
        config: Option<&Path>,
        enforcer: Enforcer,
    ) -> Result<Self, Invalid> {
        let mut report = Self::default();
        let outcome = match file.or(config) {
            None => {
                report.file = "built-in config".into();
                report.add_config(Config::load(None)?, enforcer);
                Ok(())
            }
            Some(path) => {
                let given = config.filter(|_| file.is_some()).map(|it| Config::load(Some(it)));
                let limits = given.iter().flatten().next().map(|config| config.limits);
                let source = match limits.unwrap_or_default().policy_size {
                    size if size > Limits::default().policy_size => Source::read_within(path, size),
                    _ => Source::read(path),
                }?;
                report.file = source.name().into();
                if file.is_none() || is_config(&source) {
                    Config::parse(&source, path).map(|it| report.add_config(it, enforcer))
                } else {
                    report.add_policy(&source, given.transpose()?.map(Arc::new), enforcer)
                }
            }
        };
        report.problems.extend(outcome.err().into_iter().flat_map(|invalid| invalid.0));
        report.ok = report.problems.is_empty();
        Ok(report)
    }

    fn add_config(&mut self, config: Config, enforcer: Enforcer) {
        let sinks = config.alerts.iter().filter_map(|sink| Some(sink.check().err()?.to_string()));
        let passwords = config.proxy.users.iter().map(|user| &user.password);
        let passwords = passwords.chain(config.proxy.parents.iter().flat_map(|it| &it.password));
        let faults = sinks.chain(passwords.filter_map(|it| Some(it.read().err()?.to_string())));
        self.problems.extend(faults.map(|fault| Problem::about_file(&self.file, fault)));
        let config = Arc::new(config);
        let named = config
            .policies
            .values()
            .map(|path| Source::read_within(path, config.limits.policy_size));
        for source in Policies::default_source(&config).transpose().into_iter().chain(named) {
            let checked =
                source.and_then(|source| self.add_policy(&source, Some(config.clone()), enforcer));
            self.problems.extend(checked.err().into_iter().flat_map(|invalid| invalid.0));
        }
    }

    fn add_policy(
        &mut self,
        source: &Source,
        config: Option<Arc<Config>>,
        enforcer: Enforcer,
    ) -> Result<(), Invalid> {
        let policy = match &config {
            Some(config) => Policies::parse(source, config)?,
            None => Policy::parse(source)?,
        };
        self.rules += policy.rules().len();
        self.grants += policy.grants().len();
        self.tests += policy.tests().len();
        self.report_mode.extend(policy.only_reports().then(|| source.name().to_owned()));
        self.problems.extend(policy.lint(source));
        // An empty config has no fixed hosts and no internal networks, so the policy alone decides.
        let config = match config {
            Some(config) => config,
            None => Arc::new(Source::new("empty config", "").parse()?),
        };
        for test in policy.tests() {
            self.problems.extend(test.judge(source, enforcer(config.clone(), &policy, test)).err());
        }
        Ok(())
    }
}

/// Goes by which kind's keys start more lines, so that a file with a slip in it is still told apart.
fn is_config(source: &Source) -> bool {
    let mut starts = HashMap::<&str, usize>::new();
    for line in source.text().lines() {
        if let Some(word) = line.split(['[', ']', '.', '=', ' ']).find(|word| !word.is_empty()) {
            *starts.entry(word).or_default() += 1;
        }
    }
    let count = |schema: schemars::Schema| {
        let keys = schema.get("properties").and_then(|keys| keys.as_object());
        let keys = || keys.into_iter().flat_map(|keys| keys.keys()).map(String::as_str);
        let is_near = |word: &str| {
            nearest(word, keys()).is_some_and(|key| key.len().abs_diff(word.len()) < 2)
        };
        let weight =
            |word| 2 * usize::from(keys().any(|key| key == word)) + usize::from(is_near(word));
        starts.iter().map(|(&word, lines)| lines * weight(word)).sum::<usize>()
    };
    match count(Config::schema()).cmp(&count(Policy::schema())) {
        std::cmp::Ordering::Equal => {
            ["portcullis.toml", "config.toml"].iter().any(|name| source.name().ends_with(name))
        }
        order => order.is_gt(),
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problems.iter().try_for_each(|problem| writeln!(f, "{problem}\n"))?;
        for file in &self.report_mode {
            writeln!(f, "note: {file} has mode = \"report\", so it lets unlisted hosts through")?;
        }
        let counted = |count: usize, noun: &str| {
            format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
        };
        let (rules, grants) = (counted(self.rules, "rule"), counted(self.grants, "grant"));
        match self.ok {
            true if self.tests == 0 => write!(f, "{}: ok, {rules} and {grants}", self.file),
            true => {
                let tests = counted(self.tests, "test");
                write!(f, "{}: ok, {rules} and {grants}; {tests} passed", self.file)
            }
            false => write!(f, "{}: {}", self.file, counted(self.problems.len(), "problem")),
        }
    }
}
