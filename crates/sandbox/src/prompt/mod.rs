//! The part of a system prompt that tells a model the rules of its sandbox.

mod apis;
mod translation;

use std::collections::BTreeSet;

use http::Method;
use portcullis_api::session::Session;
use portcullis_api::{Client, SessionId};
use portcullis_files::Source;
use portcullis_policies::{Outline, Policy};

use crate::gate::{ResolvedOptions, SessionRules};
use crate::limits::{NO_TIME_LIMIT, ResourceLimits};
use crate::plan::HOME;
use crate::{Profile, RunOptions, print_note};
use translation::Translation;

pub use translation::Language;

/// For the sandbox that `options` would start. With a session, its policy and hosts replace those of `options`.
pub fn prompt(
    mut options: RunOptions,
    session: Option<&SessionId>,
    language: Language,
) -> anyhow::Result<String> {
    let ResolvedOptions { config, mut rules, .. } = ResolvedOptions::resolve(&mut options)?;
    if let Some(id) = session {
        let admin = Client::new(config.fixed.admin_socket());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let session: Session = runtime.block_on(admin.call(
            Method::GET,
            &format!("/v1/sessions/{id}"),
            None::<&()>,
        ))?;
        rules = SessionRules::of_session(&config, &session)?;
        options.offline |= session.quarantine.is_some();
        options.budget = session.budget;
        options.allow = session.allow.into_iter().map(|it| it.host).collect();
    }
    let source = Source::new("the sandbox's policy", &rules.as_file()?);
    let policy = Policy::parse_within(&source, config.live.limits.policy())?;
    let policy = policy.intercepted(rules.interception.clone());
    let limits = ResourceLimits::of(&options)?;
    let translation = language.translation();
    let only_reports = rules.only_reports() && !options.offline;
    let mut parts = vec![translation.title.to_owned()];
    let mut outlines = policy.outlines();
    outlines.extend(rules.added_outlines());
    let asks = rules.base.asks() && !options.offline;
    let mut hosts = hosts(&outlines, true, translation);
    hosts.extend(options.allow.iter().map(|host| format!("- `{host}`")));
    if options.offline || hosts.is_empty() && !only_reports && !asks {
        parts.push(translation.offline.into());
    } else {
        if only_reports {
            print_note("the policy has mode = \"report\", and the prompt says so");
        }
        parts.push(if only_reports { translation.report_mode } else { translation.network }.into());
        if !hosts.is_empty() {
            parts.push(hosts.join("\n"));
        }
        parts.extend(asks.then(|| translation.ask_mode.into()));
        let denied = self::hosts(&outlines, false, translation);
        if !denied.is_empty() {
            parts.extend([translation.denied.into(), denied.join("\n")]);
        }
        let apis = apis::lines(&outlines, translation);
        if !apis.is_empty() {
            parts.extend([translation.apis.into(), apis.join("\n")]);
        }
        parts.extend(
            options.budget.map(|it| translation.session_budget.replace("{}", &it.to_string())),
        );
    }
    let grants = policy.grants().iter().filter(|_| !options.offline).map(|grant| {
        let scopes: String = grant.scopes.iter().map(|scope| format!(" --scope {scope}")).collect();
        format!("- `portcullis token {}{scopes}`", grant.credential)
    });
    match Vec::from_iter(grants).join("\n") {
        grants if grants.is_empty() => parts.push(translation.no_tokens.into()),
        grants => parts.extend([translation.tokens.into(), grants]),
    }
    let start = crate::work::start(&options);
    let mut files =
        vec![translation.files.replace("{work}", &start.to_string_lossy()).replace("{home}", HOME)];
    files.push(if options.work.is_some() { translation.kept } else { translation.lost }.into());
    if options.home.is_some() {
        files.push(translation.lasting_home.into());
    }
    if options.work.is_some() {
        files.push(translation.guarded.into());
    }
    if options.profile != Profile::Build {
        files.push(translation.noexec.into());
    }
    if options.guest.is_some() {
        files.push(translation.packages.into());
    }
    parts.push(files.join(" "));
    let figures = [
        limits.cpus.to_string(),
        limits.memory.to_string(),
        limits.pids.to_string(),
        limits.timeout.to_string(),
    ];
    let is_timed = limits.timeout.0 < NO_TIME_LIMIT.0;
    let mut sentence =
        if is_timed { translation.limits } else { translation.limits_but_time }.to_owned();
    for figure in figures {
        sentence = sentence.replacen("{}", &figure, 1);
    }
    parts.push(sentence);
    parts.push(translation.refusals.into());
    Ok(parts.join("\n\n"))
}

fn hosts(outlines: &[Outline], allows: bool, translation: &Translation) -> Vec<String> {
    let rules: Vec<_> = outlines.iter().filter(|it| it.allows == allows).collect();
    let is_narrow = |rule: &Outline| !rule.methods.is_empty() || !rule.paths.is_empty();
    // Beside a narrow rule for the same host, a broad one adds nothing.
    let narrowed: BTreeSet<_> =
        rules.iter().filter(|it| is_narrow(it)).map(|it| (&it.hosts, &it.ports)).collect();
    let in_force =
        rules.iter().filter(|it| is_narrow(it) || !narrowed.contains(&(&it.hosts, &it.ports)));
    let mut seen = BTreeSet::new();
    let has_routes = |rule: &Outline| {
        rules.iter().any(|it| it.hosts == rule.hosts && it.is_from_preset && !it.paths.is_empty())
    };
    in_force
        .map(|rule| line(rule, has_routes(rule), translation))
        .filter(|line| seen.insert(line.clone()))
        .collect()
}

/// `has_routes` says whether a preset lists routes for its host.
fn line(rule: &Outline, has_routes: bool, translation: &Translation) -> String {
    let mut terms = Vec::new();
    if !rule.ports.is_empty() && rule.ports != [80, 443] {
        terms.push(format!(
            "port {}",
            Vec::from_iter(rule.ports.iter().map(u16::to_string)).join(", ")
        ));
    }
    let requests = Vec::from_iter(
        rule.methods.iter().cloned().chain(rule.paths.iter().map(|path| format!("`{path}`"))),
    );
    // A preset's routes are many, and are those of ordinary work.
    if !requests.is_empty() && (!rule.is_from_preset || rule.paths.is_empty() && !has_routes) {
        terms.push(format!("{} {}", translation.only, requests.join(", ")));
    }
    if rule.injects {
        terms.push(translation.injected.to_owned());
    }
    if rule.asks {
        terms.push(translation.asks.to_owned());
    }
    if let Some(limit) = rule.upload_limit {
        terms.push(translation.upload.replace("{}", &limit.to_string()));
    }
    terms
        .extend(rule.requests_per_minute.map(|it| translation.rate.replace("{}", &it.to_string())));
    if terms.is_empty() {
        format!("- `{}`", rule.hosts)
    } else {
        format!("- `{}` ({})", rule.hosts, terms.join(translation.separator))
    }
}
