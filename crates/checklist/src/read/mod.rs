//! Tells the formats apart, and hands each to its reader.

mod compose;
mod engine;
mod firecracker;
mod inside;
mod inspect;
mod kubernetes;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use portcullis_events::Event;

use super::description::{At, Description, Fact};
use super::node::{Node, Value};
use super::yaml;
pub(crate) use inside::inside;

const MAX_FILE: u64 = 16 << 20;
const NO_CONFIG: &str = "the gate's config is not among these files; give it with --config";

pub(crate) fn files(paths: &[PathBuf]) -> anyhow::Result<Vec<Description>> {
    let mut composed = vec![];
    let mut objects = vec![];
    let mut inspected = vec![];
    let mut found = vec![];
    for path in paths {
        let (name, text) = match path.to_str() {
            Some("-") => {
                ("stdin".into(), decode(std::io::stdin()).context("cannot read standard input")?)
            }
            _ => (path.to_string_lossy(), text_of(path)?),
        };
        let mut documents = Vec::new();
        yaml::documents(&name, &text)?.into_iter().for_each(|it| flatten(it, &mut documents));
        ensure!(!documents.is_empty(), "{} is empty", Event::untrusted(&name));
        for node in documents {
            let has = |keys: &[&str]| keys.iter().any(|key| node.get(key).is_some());
            if has(&["kind"]) {
                objects.push(node);
            } else if has(&["HostConfig", "Internal"]) {
                inspected.push(node);
            } else if has(&["boot-source", "machine-config"]) {
                found.push(firecracker::describe(&node));
            } else if has(&["services", "include", "networks", "volumes"]) {
                composed.push(node);
            } else {
                bail!(
                    "{}: this is not a compose file, a Kubernetes manifest, a Firecracker config or the output of docker inspect",
                    place(&node.at)
                );
            }
        }
    }
    found.extend(compose::describe(composed)?);
    found.extend(kubernetes::describe(&objects));
    found.extend(inspect::describe(&inspected));
    Ok(found)
}

/// Opens JSON arrays and Kubernetes lists.
fn flatten(node: Node, into: &mut Vec<Node>) {
    let items = node.get("items").filter(|_| node.text("kind").ends_with("List")).cloned();
    match items.unwrap_or(node) {
        Node { value: Value::Null, .. } => {}
        Node { value: Value::List(items), .. } => {
            items.into_iter().for_each(|it| flatten(it, into))
        }
        node => into.push(node),
    }
}

fn place(at: &At) -> String {
    format!("{}:{}", Event::untrusted(&at.file), at.line)
}

/// A path as the file at `at` means it.
fn beside(at: &At, path: &str) -> PathBuf {
    Path::new(&*at.file).parent().unwrap_or(Path::new("")).join(path).components().collect()
}

fn text_of(path: &Path) -> anyhow::Result<String> {
    let text = File::open(path).map_err(Into::into).and_then(decode);
    text.with_context(|| format!("cannot read {}", Event::untrusted(&path.to_string_lossy())))
}

/// A file that another names. It could name a pipe or a device, which is never opened.
fn named_file(path: &Path) -> anyhow::Result<String> {
    ensure!(path.is_file(), "there is no file {}", Event::untrusted(&path.to_string_lossy()));
    text_of(path)
}

/// PowerShell's `>` writes UTF-16.
fn decode(source: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE, "it is over {} MiB", MAX_FILE >> 20);
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&Vec::from_iter(bytes.as_chunks().0.iter().map(|it| unit(*it))))
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8_lossy(&bytes).into_owned(),
    };
    // The parser would take it for the end of the file, and miss the rest.
    ensure!(!text.contains('\0'), "it holds a NUL byte; save it as UTF-8");
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub(crate) fn alerts_in_file(path: &Path) -> anyhow::Result<Fact<bool>> {
    let at = At::file(&path.to_string_lossy());
    let wired = has_alerts(&named_file(path)?)
        .with_context(|| format!("{} is not TOML", Event::untrusted(&at.file)))?;
    Ok(at.says(wired))
}

fn has_alerts(config: &str) -> Option<bool> {
    let config: toml::Table = config.parse().ok()?;
    Some(config.get("alerts").and_then(|it| it.as_array()).is_some_and(|it| !it.is_empty()))
}
