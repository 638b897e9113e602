//! A `.` that was meant as `\.`.

use portcullis_files::{Problem, Source};
use regex_syntax::ast::Ast;
use regex_syntax::ast::parse::Parser;

use super::template::Template;
use super::{matched, takes_effect};
use crate::host_regex::HostRegex;
use crate::rule::HostMatcher;
use crate::{Host, Policy, Rule};

pub(super) struct Unescaped<'r> {
    text: &'r str,
    /// Offsets in `text`, at least one.
    dots: Vec<usize>,
    /// `text` with those dots escaped.
    pub(super) escaped: String,
}

impl<'r> Unescaped<'r> {
    pub(super) fn find(rule: &'r Rule) -> Option<Self> {
        let HostMatcher::Regex(HostRegex { text, .. }) = &rule.hosts else { return None };
        let mut dots = Vec::new();
        lone_dots(&Parser::new().parse(text).ok()?, &mut dots);
        // Where no host can have a dot, as in `node.\.corp`, any character is what was meant.
        dots.retain(|&dot| {
            let before = &text[..dot];
            let after = &text[dot + 1..];
            let starts_label = matches!(before, "" | "^") || before.ends_with("\\.");
            let ends_label = matches!(after, "" | "$") || after.starts_with("\\.");
            !starts_label && !ends_label
        });
        (!dots.is_empty()).then(|| Self { text, escaped: replace(text, &dots, "\\."), dots })
    }

    pub(super) fn warn(&self, policy: &Policy, rule: &Rule, source: &Source) -> Problem {
        let verb = if rule.is_allow() { "allows" } else { "denies" };
        let proof =
            self.example(policy, rule).map(|host| format!(", so the rule also {verb} \"{host}\""));
        let plain = self.escaped.trim_start_matches('^').trim_end_matches('$').replace("\\.", ".");
        let hint = match Host::parse(&plain) {
            Ok(host) => format!("write \\. or use host = \"{host}\""),
            Err(_) => format!("write host_regex = '{}'", self.escaped),
        };
        // A string with escapes is not in the file as it is in the regex.
        let start = source.text().get(rule.span.clone()).and_then(|it| it.find(self.text));
        let at = rule.span.start + start.map_or(0, |start| start + self.dots[0]);
        let proof = proof.unwrap_or_default();
        source.error(at..at + 1, &format!("this dot matches any character{proof}\n{hint}"))
    }

    /// A host that the rule matches only because of its first such dot.
    fn example(&self, policy: &Policy, rule: &Rule) -> Option<Host> {
        let intended = HostRegex::new(&self.escaped).ok()?;
        let with_wildcard =
            replace(&replace(self.text, &self.dots[1..], "\\."), &self.dots[..1], "x");
        (Template::all(&with_wildcard).iter())
            .filter_map(|template| matched(rule, &template.name()))
            .find(|host| !intended.matches(&host.text()) && takes_effect(policy, rule, host))
    }
}

/// The dots that are not repeated: `.*` and `.+` are meant as they stand.
fn lone_dots(ast: &Ast, dots: &mut Vec<usize>) {
    match ast {
        Ast::Dot(span) => dots.push(span.start.offset),
        Ast::Repetition(repeat) if is_dot(&repeat.ast) => {}
        Ast::Repetition(repeat) => lone_dots(&repeat.ast, dots),
        Ast::Group(group) => lone_dots(&group.ast, dots),
        Ast::Alternation(branches) => branches.asts.iter().for_each(|ast| lone_dots(ast, dots)),
        Ast::Concat(parts) => parts.asts.iter().for_each(|ast| lone_dots(ast, dots)),
        _ => {}
    }
}

fn is_dot(ast: &Ast) -> bool {
    match ast {
        Ast::Group(group) => is_dot(&group.ast),
        ast => matches!(ast, Ast::Dot(_)),
    }
}

fn replace(text: &str, dots: &[usize], with: &str) -> String {
    let mut text = text.to_owned();
    dots.iter().rev().for_each(|&dot| text.replace_range(dot..=dot, with));
    text
}
