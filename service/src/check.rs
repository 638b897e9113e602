//! All that is wrong with a config or a policy, found without starting anything.

use std::fmt;
use std::path::Path;

use portcullis_policies::{Invalid, Policy, Problem, Source, nearest};
use serde::Serialize;

use crate::{Config, Policies};

#[derive(Debug, Serialize)]
pub struct Report {
    pub ok: bool,
    file: String,
    rules: usize,
    grants: usize,
    problems: Vec<Problem>,
}

impl Report {
    /// Checks `file`, which is a config or a policy, or else the config. A policy is checked against
    /// `config` if there is one. The error is a file that could not be read.
    pub fn check(file: Option<&Path>, config: Option<&Path>) -> Result<Self, Invalid> {
        let Some(path) = file.or(config) else {
            return Ok(Self::new("built-in config", check_config(Config::load(None)?)));
        };
        let source = Source::read(path)?;
        let outcome = match config {
            _ if file.is_none() || is_config(&source) => {
                Config::parse(&source, path).and_then(check_config)
            }
            Some(config) => {
                Policies::parse(&source, &Config::load(Some(config))?).map(|policy| totals(&policy))
            }
            None => Policy::parse(&source).map(|policy| totals(&policy)),
        };
        Ok(Self::new(source.name(), outcome))
    }

    fn new(file: &str, outcome: Result<(usize, usize), Invalid>) -> Self {
        let ((rules, grants), problems) = match outcome {
            Ok(totals) => (totals, Vec::new()),
            Err(invalid) => ((0, 0), invalid.0),
        };
        Self { ok: problems.is_empty(), file: file.to_owned(), rules, grants, problems }
    }
}

fn check_config(config: Config) -> Result<(usize, usize), Invalid> {
    let file = config.file.as_deref().unwrap_or(Path::new("")).display().to_string();
    let sinks = config.alerts.iter().filter_map(|sink| sink.check().err());
    let mut problems: Vec<_> =
        sinks.map(|error| Problem::about_file(&file, error.to_string())).collect();
    let policies = Policies::load(config).map_err(|invalid| problems.extend(invalid.0));
    Invalid::unless(
        problems,
        policies.map(|policies| totals(&policies.default)).unwrap_or_default(),
    )
}

fn totals(policy: &Policy) -> (usize, usize) {
    (policy.rules().len(), policy.grants().len())
}

/// Goes by which kind's keys start more lines, so that a file with a slip in it is still told apart.
fn is_config(source: &Source) -> bool {
    let count = |schema: schemars::Schema| {
        let keys = schema.get("properties").and_then(|keys| keys.as_object());
        let keys = || keys.into_iter().flat_map(|keys| keys.keys()).map(String::as_str);
        let starts = source
            .text()
            .lines()
            .filter_map(|line| line.split(['[', ']', '.', '=', ' ']).find(|w| !w.is_empty()));
        let is_near = |word: &str| {
            nearest(word, keys()).is_some_and(|key| key.len().abs_diff(word.len()) < 2)
        };
        starts
            .map(|word| 2 * usize::from(keys().any(|key| key == word)) + usize::from(is_near(word)))
            .sum::<usize>()
    };
    match count(schemars::schema_for!(Config)).cmp(&count(Policy::schema())) {
        std::cmp::Ordering::Equal => {
            ["portcullis.toml", "config.toml"].iter().any(|name| source.name().ends_with(name))
        }
        order => order.is_gt(),
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problems.iter().try_for_each(|problem| writeln!(f, "{problem}\n"))?;
        let counted = |count: usize, noun: &str| {
            format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
        };
        match self.ok {
            true => write!(
                f,
                "{}: ok, {} and {}",
                self.file,
                counted(self.rules, "rule"),
                counted(self.grants, "grant")
            ),
            false => write!(f, "{}: {}", self.file, counted(self.problems.len(), "problem")),
        }
    }
}
