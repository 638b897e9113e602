//! Writes a config and a policy that give the same verdicts.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use portcullis_config::Config;
use portcullis_files::{Invalid, Problem, Source};
use portcullis_policies::Policy;
use secrecy::{ExposeSecret, SecretString};
use toml::Value;

use crate::conf::Conf;
use crate::line::ConfLine;
use crate::upstream::{self, Login};
use crate::{Tinyproxy, clients, listen};

const POLICY_HEAD: &str = "\
# Imported from tinyproxy, which limits neither ports nor addresses. To tighten a rule, leave out
# `ports` (80 and 443 remain) and `addresses` (public ones remain).
";

const ANY_PORT_AND_ADDRESS: &str = r#"ports = "any"
addresses = ["10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1", "fc00::/7"]
"#;

struct OutputFile {
    name: String,
    text: SecretString,
    mode: u32,
}

pub(crate) fn write(tinyproxy: &mut Tinyproxy, folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    refuse_unsupported(&tinyproxy.conf)?;
    // First, since its errors name the filter's lines.
    tinyproxy.policy()?;
    let mut files = Vec::new();
    let config = config_text(&tinyproxy.conf, &mut files, &mut tinyproxy.warnings);
    let policy = policy_text(tinyproxy);
    Config::parse(&Source::new("portcullis.toml", &config), Path::new("portcullis.toml"))?;
    Policy::parse(&Source::new("policy.toml", &policy))?;
    for (name, text) in [("policy.toml", policy), ("portcullis.toml", config)] {
        files.insert(0, OutputFile { name: name.into(), text: text.into(), mode: 0o644 });
    }
    write_all(folder, &files)
}

/// Refuses what a native config cannot express.
fn refuse_unsupported(conf: &Conf) -> Result<(), Invalid> {
    let mut problems = Vec::new();
    let mut refuse = |line: &ConfLine, what: &str| {
        let message = format!("a native config cannot {what}, or use `proxy --tinyproxy`");
        problems.push(line.error(&message));
    };
    if let Some(line) = &conf.filter_urls
        && conf.filter.is_some()
    {
        refuse(line, "match whole URLs\nfilter by host");
    }
    if let Some((_, line)) = conf.connect_ports.first() {
        refuse(
            line,
            "limit the ports of CONNECT alone\ndrop ConnectPort and set `ports` afterwards",
        );
    }
    for rule in conf.clients.iter().filter(|rule| rule.name.is_some()) {
        refuse(&rule.line, "admit clients by name\nwrite their network");
    }
    Invalid::unless(problems, ())
}

fn config_text(conf: &Conf, files: &mut Vec<OutputFile>, warnings: &mut Vec<Problem>) -> String {
    let mut text = format!(
        "policy = \"policy.toml\"\n\n[proxy]\nlisten = {}\nclients = {}\n",
        list(&listen::addresses(conf)),
        list(&clients::admitted(&conf.clients, warnings)),
    );
    let mut login = |key: &str, name: String, Login { user, password }: &Login| {
        let keys = format!("{key} = {}\npassword_file = \"{name}\"\n", Value::from(&**user));
        let text = format!("{}\n", password.expose_secret()).into();
        files.push(OutputFile { name, text, mode: 0o600 });
        keys
    };
    for (number, user) in (1..).zip(&conf.users) {
        text += "\n[[proxy.users]]\n";
        text += &login("name", format!("user-{number}.password"), user);
    }
    for (number, parent) in (1..).zip(upstream::by_priority(&conf.upstreams)) {
        text += &format!("\n[[proxy.parents]]\nvia = \"{}\"\n", parent.via);
        if !parent.hosts.is_empty() {
            text += &format!("hosts = {}\n", list(&parent.hosts));
        }
        if let Some(user) = &parent.login {
            text += &login("user", format!("parent-{number}.password"), user);
        }
    }
    text + &format!("\n[limits]\nidle_timeout = \"{}s\"\n", conf.timeout())
}

fn policy_text(tinyproxy: &Tinyproxy) -> String {
    let mut text = String::from(POLICY_HEAD);
    let (table, options) = match tinyproxy.conf.options.allowlist {
        true => ("allow", ANY_PORT_AND_ADDRESS),
        false => {
            text += &format!("\n[[allow]]\nhost_regex = '.*'\n{ANY_PORT_AND_ADDRESS}");
            ("deny", "")
        }
    };
    for pattern in &tinyproxy.patterns {
        let hosts = match &pattern.plain {
            Some(host) => format!("host = \"{host}\""),
            // A translated pattern has its quotes as \x27.
            None => format!("host_regex = '{}'", pattern.regex),
        };
        text += &format!("\n[[{table}]]\n{hosts}\n{options}");
    }
    text
}

fn list(items: &[impl ToString]) -> Value {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().into()
}

fn write_all(folder: &Path, files: &[OutputFile]) -> anyhow::Result<Vec<PathBuf>> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let mut written = Vec::new();
    for OutputFile { name, text, mode } in files {
        let path = folder.join(name);
        let created = OpenOptions::new().write(true).create_new(true).mode(*mode).open(&path);
        let outcome = created.and_then(|mut file| {
            written.push(path.clone());
            file.write_all(text.expose_secret().as_bytes())
        });
        if let Err(error) = outcome {
            for path in &written {
                let _ = fs::remove_file(path);
            }
            anyhow::bail!(
                "cannot create {}: {error}\nnothing was written; choose another folder with --out",
                path.display()
            );
        }
    }
    Ok(written)
}
