//! `include`: the denies of other files.

use std::path::PathBuf;

use portcullis_files::{Invalid, Source};
use serde::Deserialize;
use toml::Spanned;

use crate::{Policy, PolicyLimits, Rule, load};

#[derive(Default, Deserialize)]
struct Includes {
    #[serde(default)]
    include: Vec<String>,
}

impl Policy {
    /// The files that a policy's file includes, whether or not they load.
    pub fn included_files(source: &Source) -> Vec<PathBuf> {
        if !source.text().contains("include") {
            return Vec::new();
        }
        let paths = source.parse::<Includes>().unwrap_or_default().include;
        paths.iter().filter_map(|path| source.resolve(path)).collect()
    }
}

/// An included file can only forbid, so that whoever keeps it can widen no policy.
pub(crate) fn denies(
    source: &Source,
    number: usize,
    entry: &Spanned<String>,
    limits: PolicyLimits,
) -> Result<Vec<Rule>, Invalid> {
    let no_file =
        || source.error(entry.span(), "only a policy that is read from a file can include another");
    let included = source.included(number, entry.get_ref(), limits.size).ok_or_else(no_file)??;
    // A failed download leaves such a file, and must not lift the denies.
    if included.text().trim().is_empty() {
        let message = "this file is empty\nif it is meant to deny nothing, put a comment in it";
        return Err(source.error(entry.span(), message).into());
    }
    let table: toml::Table = included.parse()?;
    if let Some(key) = table.keys().find(|key| !matches!(key.as_str(), "deny" | "test")) {
        let message =
            "an included file can have only [[deny]] and [[test]]\nmove this to the policy itself";
        return Err(included.error_at_key(&[key], message).into());
    }
    let policy = load::policy(&included, limits)?;
    Ok(policy.rules().iter().map(|rule| Rule { span: entry.span(), ..Rule::clone(rule) }).collect())
}
