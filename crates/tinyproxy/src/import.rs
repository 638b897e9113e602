//! Writes a config and a policy that give the same verdicts.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use portcullis_config::Config;
use portcullis_files::{Invalid, Source};
use portcullis_policies::Policy;
use secrecy::{ExposeSecret, SecretString};
use toml::Value;

use crate::upstream::{self, Login};
use crate::{Tinyproxy, clients, listen};

const POLICY_HEAD: &str = "\
# Imported from tinyproxy, which limits neither ports nor addresses. To tighten a rule, leave out
# `ports` (80 and 443 remain) and `addresses` (public ones remain).
";

const OPEN_TERMS: &str = r#"ports = "any"
addresses = ["10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1", "fc00::/7"]
"#;

struct File {
    name: String,
    text: SecretString,
    mode: u32,
}

impl Tinyproxy {
    /// Writes all the files into `folder`, or none. It overwrites nothing.
    pub fn import(&mut self, folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
        self.refuse_the_inexpressible()?;
        // First, since its errors name the filter's lines.
        self.policy()?;
        let mut files = Vec::new();
        let config = self.config_text(&mut files);
        let policy = self.policy_text();
        Config::parse(&Source::new("portcullis.toml", &config), Path::new("portcullis.toml"))?;
        Policy::parse(&Source::new("policy.toml", &policy))?;
        for (name, text) in [("policy.toml", policy), ("portcullis.toml", config)] {
            files.insert(0, File { name: name.into(), text: text.into(), mode: 0o644 });
        }
        write_all(folder, &files)
    }

    fn refuse_the_inexpressible(&self) -> Result<(), Invalid> {
        let conf = &self.conf;
        let urls = conf.filter_urls.iter().filter(|_| conf.filter.is_some());
        let urls = urls.map(|line| (line, "match whole URLs\nfilter by host"));
        let ports = conf.connect_ports.first().map(|(_, line)| {
            (line, "limit the ports of CONNECT alone\ndrop ConnectPort and set `ports` afterwards")
        });
        let names = conf.clients.iter().filter(|rule| rule.name.is_some());
        let names = names.map(|rule| (&rule.line, "admit clients by name\nwrite their network"));
        let problems = urls.chain(ports).chain(names).map(|(line, what)| {
            line.error(&format!("a native config cannot {what}, or use `proxy --tinyproxy`"))
        });
        Invalid::unless(problems.collect(), ())
    }

    fn config_text(&mut self, files: &mut Vec<File>) -> String {
        let conf = &self.conf;
        let mut text = format!(
            "policy = \"policy.toml\"\n\n[proxy]\nlisten = {}\nclients = {}\n",
            list(&listen::addresses(conf)),
            list(&clients::admitted(&conf.clients, &mut self.warnings)),
        );
        let mut login = |key: &str, name: String, Login { user, password }: &Login| {
            let keys = format!("{key} = {}\npassword_file = \"{name}\"\n", Value::from(&**user));
            let text = format!("{}\n", password.expose_secret()).into();
            files.push(File { name, text, mode: 0o600 });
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

    fn policy_text(&self) -> String {
        let mut text = String::from(POLICY_HEAD);
        let (table, terms) = match self.conf.options.allowlist {
            true => ("allow", OPEN_TERMS),
            false => {
                text += &format!("\n[[allow]]\nhost_regex = '.*'\n{OPEN_TERMS}");
                ("deny", "")
            }
        };
        for pattern in &self.patterns {
            let hosts = match &pattern.plain {
                Some(host) => format!("host = \"{host}\""),
                // A translated pattern has its quotes as \x27.
                None => format!("host_regex = '{}'", pattern.regex),
            };
            text += &format!("\n[[{table}]]\n{hosts}\n{terms}");
        }
        text
    }
}

fn list(items: &[impl ToString]) -> Value {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().into()
}

fn write_all(folder: &Path, files: &[File]) -> anyhow::Result<Vec<PathBuf>> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let mut written = Vec::new();
    for File { name, text, mode } in files {
        let path = folder.join(name);
        let created = OpenOptions::new().write(true).create_new(true).mode(*mode).open(&path);
        let outcome = created.and_then(|mut file| {
            written.push(path.clone());
            file.write_all(text.expose_secret().as_bytes())
        });
        if let Err(error) = outcome {
            written.iter().for_each(|path| _ = fs::remove_file(path));
            anyhow::bail!(
                "cannot create {}: {error}\nnothing was written; choose another folder with --out",
                path.display()
            );
        }
    }
    Ok(written)
}
