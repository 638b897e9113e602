//! The config and the policy that the proxy runs with.

use std::path::Path;
use std::sync::Arc;

use portcullis_config::{Config, DefaultPolicy, Listen, LoadedPolicy, Mode, Parent, Secret, User};
use portcullis_files::{Invalid, Location, Period, Problem};
use portcullis_policies::{Filter, Policy};

use crate::upstream::{self, Upstream};
use crate::{Tinyproxy, clients, listen};

impl Tinyproxy {
    /// Lays these files over `config`, or over defaults. They alone say who may reach what.
    pub fn config(&mut self, config: Option<&Path>) -> Result<Config, Invalid> {
        let conf = &self.conf;
        let mut config = Config::load(config)?;
        if config.fixed.file.is_none() {
            // A folder for each port, so that several can run side by side as tinyproxies did.
            config.fixed.state_dir.push(format!("tinyproxy-{}", conf.port()));
            config.fixed.metrics = None;
            config.live.limits.idle_timeout = Period::seconds(conf.timeout().into());
        }
        let fault = |message| Problem::about_file(&self.path.to_string_lossy(), message);
        let clients = clients::admitted(&conf.clients, &mut self.warnings);
        let clients = clients.iter().map(|network| network.to_string().parse());
        let users = conf.users.iter().map(|login| User {
            name: login.user.clone(),
            password: Secret::Inline(login.password.clone()),
        });
        let parents = upstream::by_priority(&conf.upstreams).map(parent);
        config.fixed.listen = listen::addresses(conf).into_iter().map(Listen::Tcp).collect();
        config.live.clients = clients.collect::<Result<_, _>>().map_err(fault)?;
        config.live.users = users.collect();
        config.live.parents = parents.collect::<Result<_, _>>().map_err(fault)?;
        config.live.internal.clear();
        config.live.tls = None;
        config.live.policies.clear();
        config.live.read_from.push(self.path.clone());
        config.live.read_from.extend(self.filter_path.clone());
        config.live.default_policy = DefaultPolicy::Converted(Arc::new(LoadedPolicy {
            policy: Arc::new(self.policy()?),
            file: Some(self.filter_path.as_ref().unwrap_or(&self.path).display().to_string()),
            sha256: Some(self.sha256.clone()),
        }));
        config.fixed.mode = Mode::Standalone;
        Ok(config)
    }

    pub(crate) fn policy(&self) -> Result<Policy, Invalid> {
        let conf = &self.conf;
        let top = || Location { file: self.path.to_string_lossy().into(), line: 1 };
        Policy::from_tinyproxy(Filter {
            location: conf.filter.as_ref().map_or_else(top, |(_, line)| line.location()),
            patterns: &self.patterns,
            allowlist: conf.options.allowlist,
            urls: conf.options.urls,
            connect_ports: conf.connect_ports.iter().map(|&(port, _)| port).collect(),
        })
    }
}

fn parent(Upstream { via, login, hosts }: &Upstream) -> Result<Parent, String> {
    let sites = hosts.iter().map(|site| site.clone().try_into());
    Ok(Parent {
        via: via.clone().try_into()?,
        hosts: Some(sites.collect::<Result<_, _>>()?).filter(|_| !hosts.is_empty()),
        user: login.as_ref().map(|login| login.user.clone()),
        password: login.as_ref().map(|login| Secret::Inline(login.password.clone())),
    })
}
