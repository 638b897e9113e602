//! Secrets that reach a sandbox. A finding names the setting and never its value.

use portcullis_scan::looks_secret;

use super::Status::Fail;
use super::{Description, Finding, unless};

/// Stands for a value that comes from outside the files, so that the name alone decides.
const UNSEEN: &str = "a value from outside";
/// Stands for a secret that a `${VAR}` would have brought in.
pub(crate) const WITHHELD: &str = "<a secret>";
/// Images set these to public fingerprints.
const PUBLIC: [&str; 2] = ["GPG_KEY", "GPG_KEYS"];

pub(super) fn secrets(it: &Description) -> Vec<Finding> {
    let settings =
        it.environment.iter().chain(&it.labels).filter(|it| !PUBLIC.contains(&it.name.as_str()));
    let settings = settings.filter(|it| is_secret(&it.name, it.value.as_deref())).map(|setting| {
        // A pasted key can stand where a name should.
        let name = if looks_secret("", &setting.name) { "a setting" } else { &setting.name };
        Finding { status: Fail, message: format!("{name} holds a secret"), at: setting.at.clone() }
    });
    let words = Vec::from_iter(it.command.iter().map(|it| it.value.as_deref().unwrap_or("")));
    let arguments = it.command.iter().zip(&words).enumerate().filter(|(position, (_, word))| {
        let next =
            words.get(position + 1).filter(|next| word.starts_with("--") && !next.starts_with('-'));
        let (name, value) =
            word.split_once('=').or(next.map(|next| (**word, *next))).unwrap_or(("", word));
        is_secret(name, Some(value))
    });
    let arguments = arguments.map(|(_, (it, _))| Finding {
        status: Fail,
        message: "an argument holds a secret".into(),
        at: it.at.clone(),
    });
    let given = it.secrets.iter().map(|it| it.judge(|what| (Fail, format!("it is given {what}"))));
    unless(it, "no secret was found", settings.chain(arguments).chain(given))
}

pub(crate) fn is_secret(name: &str, value: Option<&str>) -> bool {
    let value = value.unwrap_or(UNSEEN);
    let name = name.to_uppercase().replace(['-', '.'], "_");
    let is_about_one = name.starts_with("GIT_CONFIG_KEY_")
        || ["_FILE", "_PATH", "_URL", "_NAME", "_ID"].iter().any(|it| name.ends_with(it));
    value.contains(WITHHELD) || looks_secret(if is_about_one { "" } else { &name }, value)
}
