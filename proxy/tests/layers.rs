//! A module of the proxy uses only the layers below its own.

#![allow(clippy::unwrap_used, reason = "the helpers here are test code too")]

use std::fs;
use std::path::{Path, PathBuf};

/// From the top down. A new top-level module has to be given its place here.
const LAYERS: [&str; 13] = [
    "replay",
    "service",
    "link",
    "explain",
    "listener",
    "exchange",
    "upstream",
    "transfer",
    "account",
    "refusal",
    "descriptors",
    "metrics",
    "fuzz",
];

fn rank(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| *layer == module)
}

/// The paths in a file that lead upward. `file` is relative to `src`.
fn upward_paths(file: &Path, text: &str) -> Vec<String> {
    let mut modules: Vec<_> =
        file.with_extension("").iter().map(|it| it.to_str().unwrap().to_owned()).collect();
    modules.pop_if(|last| last == "mod");
    let own = rank(&modules[0]).unwrap_or_else(|| unreachable!("{file:?} is in no layer"));
    let mut depth = modules.len();
    let mut upward = Vec::new();
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with("//")) {
        depth += usize::from(line == "mod tests {");
        let is_in_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
        for path in line.split(|c| !is_in_path(c)).filter(|word| word.contains("::")) {
            let steps: Vec<_> = path.split("::").collect();
            let supers = steps.iter().take_while(|step| **step == "super").count();
            let from_root = match steps[0] {
                "crate" => steps[1],
                "super" if supers >= depth => steps[supers],
                _ => continue,
            };
            // A group, a glob or a name from the root could be of any layer.
            if rank(from_root).is_none_or(|used| used < own) {
                upward.push(format!("{}: {line}", file.display()));
            }
        }
    }
    upward
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn no_import_runs_upward() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut upward = Vec::new();
    let mut checked = 0;
    for path in files_under(&src) {
        let file = path.strip_prefix(&src).unwrap();
        // The root names every layer, and `fuzz.rs` lists their targets.
        if !["lib.rs", "fuzz.rs"].map(Path::new).contains(&file) {
            upward.extend(upward_paths(file, &fs::read_to_string(&path).unwrap()));
            checked += 1;
        }
    }
    assert!(checked > LAYERS.len() && upward.is_empty(), "{upward:#?}");
}

#[test]
fn an_upward_import_is_found_however_it_is_spelled() {
    for (file, text, is_upward) in [
        ("account/flow.rs", "use crate::upstream::Pool;", true),
        ("account/flow.rs", "let pool = crate::upstream::Pool::default();", true),
        ("account/flow.rs", "use super::super::exchange::Body;", true),
        ("account/mod.rs", "use super::listener::Proxy;", true),
        ("account/flow.rs", "use crate::{refusal, upstream};", true),
        ("refusal.rs", "use crate::Explainer;", true),
        ("account/flow.rs", "use crate::refusal::Refusal;\nuse super::Account;", false),
        ("refusal.rs", "mod tests {\nuse super::*;", false),
    ] {
        assert_eq!(!upward_paths(Path::new(file), text).is_empty(), is_upward, "{text}");
    }
}
