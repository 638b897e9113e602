//! Whether a file is a config or a policy.

use std::collections::HashMap;

use portcullis_config::Config;
use portcullis_files::{Source, nearest};
use portcullis_policies::Policy;

/// Goes by which kind's keys start more lines, so that a file with a typo in it is still told apart.
pub(super) fn is_config(source: &Source) -> bool {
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
