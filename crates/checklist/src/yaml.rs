//! Builds nodes from the parser's events, with anchors and merge keys resolved within bounds.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context as _, anyhow, bail, ensure};
use portcullis_events::Event as AuditEvent;
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use crate::description::Position;
use crate::node::{Node, Value};

const MAX_DEPTH: usize = 64;
/// What a file may take in memory once its aliases are expanded.
const MAX_BYTES: usize = 128 << 20;

pub(crate) fn documents(name: &str, text: &str) -> anyhow::Result<Vec<Node>> {
    let mut builder = Builder {
        text,
        parser: Parser::new_from_str(text),
        at: Position::file(name),
        anchors: HashMap::new(),
        bytes: 0,
    };
    builder
        .documents()
        .with_context(|| format!("{}:{}", AuditEvent::untrusted(name), builder.at.line))
}

/// The hint for a mistake that the parser's message does not name. The parser often fails only on
/// the line after one.
fn hint(text: &str, error_line: usize) -> Option<String> {
    let mut lines = (1..=error_line).zip(text.lines()).skip(error_line.saturating_sub(2));
    lines.find_map(|(number, line)| {
        if line.starts_with("```") {
            Some(format!("; remove the Markdown fence on line {number}"))
        } else if line.contains('\u{a0}') {
            Some(format!("; line {number} has a no-break space, so type a plain one"))
        } else {
            None
        }
    })
}

struct Builder<'t> {
    text: &'t str,
    parser: Parser<'t, StrInput<'t>>,
    at: Position,
    anchors: HashMap<usize, Node>,
    bytes: usize,
}

impl<'t> Builder<'t> {
    fn documents(&mut self) -> anyhow::Result<Vec<Node>> {
        let mut documents = Vec::new();
        loop {
            match self.next()? {
                Event::StreamEnd => return Ok(documents),
                Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
                event => documents.push(self.node(event, 0)?),
            }
        }
    }

    fn next(&mut self) -> anyhow::Result<Event<'t>> {
        let (event, span) =
            self.parser.next_event().context("the file ends early")?.map_err(|error| {
                self.at.line = error.marker().line();
                let fix = hint(self.text, self.at.line).unwrap_or_default();
                anyhow!("this is not YAML or JSON: {}{fix}", AuditEvent::untrusted(error.info()))
            })?;
        self.at.line = span.start.line();
        Ok(event)
    }

    fn node(&mut self, event: Event<'t>, depth: usize) -> anyhow::Result<Node> {
        let at = self.at.clone();
        count_toward_limits(&Node::default(), depth, &mut self.bytes)?;
        let (value, anchor, tag) = match event {
            Event::Alias(id) => {
                let node =
                    self.anchors.get(&id).context("this alias lies inside its own anchor")?;
                count_toward_limits(node, depth, &mut self.bytes)?;
                return Ok(node.clone());
            }
            Event::Scalar(text, ScalarStyle::Plain, anchor, tag)
                if ["", "~", "null", "Null", "NULL"].contains(&&*text) =>
            {
                (Value::Null, anchor, tag)
            }
            Event::Scalar(text, _, anchor, tag) => (Value::Text(text.into_owned()), anchor, tag),
            Event::SequenceStart(anchor, tag) => (self.list(depth + 1)?, anchor, tag),
            Event::MappingStart(anchor, tag) => (self.map(depth + 1)?, anchor, tag),
            _ => bail!("a value is missing"),
        };
        let node = match tag.as_ref().map(|it| it.suffix.as_str()) {
            Some("reset") => Node { value: Value::Null, at, replaces: true },
            tag => Node { value, at, replaces: tag == Some("override") },
        };
        if anchor != 0 {
            count_toward_limits(&node, depth, &mut self.bytes)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> anyhow::Result<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(Value::List(items)),
                event => items.push(self.node(event, depth)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> anyhow::Result<Value> {
        let mut own = BTreeMap::new();
        let mut merged = Vec::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => break,
                event => self.node(event, depth)?,
            };
            let Value::Text(name) = key.value else {
                bail!("a key must be text; if this is a template, render it first")
            };
            ensure!(!own.contains_key(&name), "this key is set twice");
            let event = self.next()?;
            let node = Node { at: key.at, ..self.node(event, depth)? };
            match node.value {
                Value::List(maps) if name == "<<" => merged.extend(maps),
                _ if name == "<<" => merged.push(node),
                _ => drop(own.insert(name, node)),
            }
        }
        for node in merged {
            let Value::Map(map) = node.value else { bail!("<< takes a map, or a list of maps") };
            for (name, node) in map {
                own.entry(name).or_insert(node);
            }
        }
        Ok(Value::Map(own))
    }
}

/// Counts a copy of `node` toward the bounds, before it is made.
pub(crate) fn count_toward_limits(
    node: &Node,
    depth: usize,
    bytes: &mut usize,
) -> anyhow::Result<()> {
    *bytes += size_of::<Node>() + node.own_text().len();
    ensure!(depth <= MAX_DEPTH, "it is nested more than {MAX_DEPTH} deep");
    ensure!(*bytes <= MAX_BYTES, "with its aliases expanded it is over {} MiB", MAX_BYTES >> 20);
    match &node.value {
        Value::List(items) => {
            items.iter().try_for_each(|it| count_toward_limits(it, depth + 1, bytes))
        }
        Value::Map(map) => map.iter().try_for_each(|(key, it)| {
            *bytes += key.len();
            count_toward_limits(it, depth + 1, bytes)
        }),
        Value::Null | Value::Text(_) => Ok(()),
    }
}
