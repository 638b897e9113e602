//! The config and the policy that the proxy runs with.

use std::path::Path;
use std::sync::Arc;

use portcullis_config::{Config, Listen, Parent, Policies, Secret, User};
use portcullis_files::{Invalid, Location, Period, Problem};
use portcullis_policies::{Filter, Policy};

use crate::upstream::{self, Upstream};
use crate::{Tinyproxy, clients, listen};

impl Tinyproxy {
    /// Lays these files over `config`, or over defaults. They alone say who may reach what.
    pub fn policies(&mut self, config: Option<&Path>) -> Result<Policies, Invalid> {
        let (conf, mut config) = (&self.conf, Config::load(config)?);
        if config.file.is_none() {
            // A folder for each port, so that several can run side by side as tinyproxies did.
            config.state_dir.push(format!("tinyproxy-{}", conf.port()));
            config.proxy.metrics = None;
            config.limits.idle_timeout = Period::seconds(conf.timeout().into());
        }
        let fault = |message| Problem::about_file(&self.path.to_string_lossy(), message);
        let clients = clients::admitted(&conf.clients, &mut self.warnings);
        let clients = clients.iter().map(|network| network.to_string().parse());
        let users = conf.users.iter().map(|login| User {
            name: login.user.clone(),
            password: Secret::Inline(login.password.clone()),
        });
        let parents = upstream::by_priority(&conf.upstreams).map(parent);
        config.proxy.listen = listen::addresses(conf).into_iter().map(Listen::Tcp).collect();
        config.proxy.clients = clients.collect::<Result<_, _>>().map_err(fault)?;
        config.proxy.users = users.collect();
        config.proxy.parents = parents.collect::<Result<_, _>>().map_err(fault)?;
        config.proxy.internal.clear();
        (config.proxy.tls, config.standalone) = (None, true);
        let files = config.file.iter().chain([&self.path]).chain(&self.filter_path);
        let files = files.cloned().collect();
        Ok(Policies {
            config: Arc::new(config),
            default: Arc::new(self.policy()?),
            named: Default::default(),
            files,
        })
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
