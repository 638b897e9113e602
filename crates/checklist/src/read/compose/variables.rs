//! Compose's `${VAR}`, from the environment and then the project's `.env`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::ensure;

use crate::controls::{WITHHELD, is_secret};
use crate::description::{Position, Setting};
use crate::node::{Node, Value};
use crate::read::{file_and_line, named_file, optional_file, relative_to};

/// Bounds both nested defaults and what a file can grow to.
const MAX_DEPTH: usize = 16;
const MAX_VALUE: usize = 1 << 20;
const MAX_GROWTH: usize = 16 << 20;

pub(super) struct Variables(BTreeMap<String, String>);

impl Variables {
    pub(super) fn of_project(first: &Position) -> anyhow::Result<Self> {
        let path = relative_to(first, ".env");
        let settings = parse_env(&path, &optional_file(&path)?.unwrap_or_default());
        let stored = settings.into_iter().filter_map(|it| Some((it.name, it.value?)));
        let own = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Ok(Self(stored.chain(own).collect()))
    }

    pub(super) fn fill(&self, node: &mut Node, grown: &mut usize) -> anyhow::Result<()> {
        match &mut node.value {
            Value::Text(text) => {
                let filled = self.expand(text, 0);
                *grown += filled.len().saturating_sub(text.len());
                ensure!(
                    *grown <= MAX_GROWTH,
                    "{}: variables add over {} MiB",
                    file_and_line(&node.at),
                    MAX_GROWTH >> 20
                );
                *text = filled;
                Ok(())
            }
            Value::List(items) => items.iter_mut().try_for_each(|it| self.fill(it, grown)),
            Value::Map(map) => map.values_mut().try_for_each(|it| self.fill(it, grown)),
            Value::Null => Ok(()),
        }
    }

    /// A variable with no value and no default stays as `${NAME}`, which makes its fact unknown.
    fn expand(&self, mut text: &str, depth: usize) -> String {
        let mut done = String::new();
        while let Some((before, rest)) =
            text.split_once('$').filter(|_| depth < MAX_DEPTH && done.len() < MAX_VALUE)
        {
            done.push_str(before);
            let (inner, after) = braced(rest).unwrap_or_else(|| split_name(rest));
            let (name, operation) = split_name(inner);
            if name.is_empty() {
                done.push('$');
                text = rest.strip_prefix('$').unwrap_or(rest);
                continue;
            }
            let value =
                self.0.get(name).filter(|it| !(operation.starts_with(':') && it.is_empty()));
            done.push_str(&match (operation.trim_start_matches(':').split_at_checked(1), value) {
                (Some(("-", other)), None) | (Some(("+", other)), Some(_)) => {
                    self.expand(other, depth + 1)
                }
                (Some(("+", _)), None) => String::new(),
                // Or else a file could have us print it, by putting it where a path belongs.
                (_, value) if is_secret(name, value.map(String::as_str)) => WITHHELD.into(),
                (_, Some(value)) => value.clone(),
                (_, None) => format!("${{{name}}}"),
            });
            text = after;
        }
        done + text
    }
}

fn split_name(text: &str) -> (&str, &str) {
    text.split_at(
        text.find(|it: char| !it.is_ascii_alphanumeric() && it != '_').unwrap_or(text.len()),
    )
}

/// What lies between a brace and its match, and what follows.
fn braced(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('{')?;
    let mut open = 1;
    let end = text.bytes().take(4096).position(|it| {
        open += i32::from(it == b'{') - i32::from(it == b'}');
        open == 0
    })?;
    Some((&text[..end], &text[end + 1..]))
}

pub(super) fn env_file(from: &Position, path: &str) -> anyhow::Result<Vec<Setting>> {
    let path = relative_to(from, path);
    Ok(parse_env(&path, &named_file(&path)?))
}

fn parse_env(path: &Path, text: &str) -> Vec<Setting> {
    let file = Position::file(&path.to_string_lossy());
    let lines = text.lines().map(str::trim).zip(1..).filter(|(it, _)| !it.starts_with('#'));
    let settings = lines.filter_map(|(text, line)| {
        let (name, value) = text.trim_start_matches("export ").split_once('=')?;
        let value = value.split(" #").next()?.trim().trim_matches(['"', '\'']);
        Some(Setting {
            name: name.trim().into(),
            value: Some(value.into()),
            at: Position { line, ..file.clone() },
        })
    });
    settings.collect()
}
