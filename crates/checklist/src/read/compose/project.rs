//! Makes one project of compose files, as Compose does: overrides, `include` and `extends`.

use anyhow::{Context as _, ensure};

use super::variables::Variables;
use crate::node::{Node, Value};
use crate::read::{file_and_line, named_file, relative_to};
use crate::yaml;

/// How often `include` and `extends` may be followed, which also ends a cycle.
const MAX_LINKS: usize = 256;

pub(super) fn merge_files(files: Vec<Node>) -> anyhow::Result<Node> {
    let Some(first) = files.first() else { return Ok(Node::default()) };
    let mut loader =
        Loader { variables: Variables::of_project(&first.at)?, links: 0, grown: 0, copied: 0 };
    let mut project = Node::default();
    for mut file in files {
        loader.variables.fill(&mut file, &mut loader.grown)?;
        loader.add(file, &mut project)?;
    }
    Ok(project)
}

struct Loader {
    variables: Variables,
    links: usize,
    /// The bytes that variables have added.
    grown: usize,
    /// The bytes that `include` and `extends` have added.
    copied: usize,
}

impl Loader {
    fn add(&mut self, mut file: Node, project: &mut Node) -> anyhow::Result<()> {
        for entry in file.list("include") {
            let paths = if entry.get("path").is_some() {
                entry.list("path")
            } else {
                std::slice::from_ref(entry)
            };
            for path in paths {
                let included = self.load(path)?;
                self.add(included, project)?;
            }
        }
        let services = file.entries("services").into_iter();
        let services = services.map(|(name, it)| Ok((name.to_owned(), self.extended(it, &file)?)));
        let services = services.collect::<anyhow::Result<_>>()?;
        if let Value::Map(map) = &mut file.value {
            map.entry("services".into()).or_default().value = Value::Map(services);
        }
        merge(project, file);
        Ok(())
    }

    fn extended(&mut self, service: &Node, file: &Node) -> anyhow::Result<Node> {
        let own = normalised(service.clone());
        let Some(link) = service.get("extends") else { return Ok(own) };
        self.follow(link)?;
        let other = link.get("file").map(|it| self.load(it)).transpose()?;
        let file = other.as_ref().unwrap_or(file);
        let name = link.get("service").unwrap_or(link).own_text();
        let base = file.entries("services").into_iter().find(|it| it.0 == name);
        let (_, base) = base.with_context(|| {
            format!("{}: it extends a service that is not there", file_and_line(&link.at))
        })?;
        yaml::count_toward_limits(base, 0, &mut self.copied)
            .with_context(|| file_and_line(&link.at))?;
        let mut base = Node { at: own.at.clone(), ..self.extended(base, file)? };
        merge(&mut base, own);
        Ok(base)
    }

    fn follow(&mut self, link: &Node) -> anyhow::Result<()> {
        self.links += 1;
        ensure!(
            self.links <= MAX_LINKS,
            "{}: over {MAX_LINKS} uses of include and extends; is there a cycle?",
            file_and_line(&link.at)
        );
        Ok(())
    }

    fn load(&mut self, path: &Node) -> anyhow::Result<Node> {
        self.follow(path)?;
        let name = relative_to(&path.at, path.own_text());
        let text = named_file(&name).with_context(|| file_and_line(&path.at))?;
        let mut file = Node::default();
        for document in yaml::documents(&name.to_string_lossy(), &text)? {
            merge(&mut file, document);
        }
        self.variables.fill(&mut file, &mut self.grown)?;
        yaml::count_toward_limits(&file, 0, &mut self.copied)
            .with_context(|| file_and_line(&path.at))?;
        Ok(file)
    }
}

/// Turns the list forms into maps, so that either form can override the other.
fn normalised(mut service: Node) -> Node {
    let Value::Map(map) = &mut service.value else { return service };
    for (key, node) in map {
        if let ("environment" | "labels" | "networks", Value::List(items)) =
            (key.as_str(), &node.value)
        {
            let entries = items.iter().map(|item| {
                let (name, value) = match item.own_text().split_once('=') {
                    Some((name, value)) => (name, Value::Text(value.into())),
                    None => (item.own_text(), Value::Null),
                };
                (name.to_owned(), Node { value, ..item.clone() })
            });
            node.value = Value::Map(entries.collect());
        }
        node.replaces |= key == "command" || key == "entrypoint";
    }
    service
}

fn merge(base: &mut Node, over: Node) {
    match (&mut base.value, over.value) {
        (Value::Map(map), Value::Map(more)) if !over.replaces => {
            for (key, node) in more {
                merge(map.entry(key).or_default(), node);
            }
        }
        (Value::List(items), Value::List(more)) if !over.replaces => items.extend(more),
        (Value::Map(_) | Value::List(_), Value::Null) if !over.replaces => {}
        (_, value) => *base = Node { value, at: over.at, replaces: false },
    }
}
