//! One `[[allow]]` or `[[deny]]`, ready to match.

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use http::Method;
use portcullis_files::{Location, Size};

use crate::api::ApiOptions;
use crate::file::{Ports, Tunnel};
use crate::host_regex::HostRegex;
use crate::preset::{PinnedPreset, Preset, StandIns};
use crate::request::{Interpretations, MethodName, PathPattern};
use crate::{Api, HostPattern, Injection, Network, Outline, Scan};

#[derive(Clone, Debug)]
pub struct Rule {
    pub(crate) location: Location,
    /// Where the policy's own text names the hosts, or the preset that has this rule.
    pub(crate) span: Range<usize>,
    pub(crate) preset: Option<Preset>,
    /// For a rule of a plain preset.
    pub(crate) stand_ins: Option<Box<StandIns>>,
    pub(crate) hosts: HostMatcher,
    pub(crate) ports: Ports,
    pub(crate) effect: Effect,
}

/// The hosts that a rule applies to.
#[derive(Clone, Debug)]
pub enum HostMatcher {
    Pattern(HostPattern),
    Regex(HostRegex),
}

#[derive(Clone, Debug)]
pub(crate) enum Effect {
    Allow(AllowOptions),
    Deny { alert: bool },
}

/// What an `[[allow]]` says beside host and port.
#[derive(Clone, Debug, Default)]
pub(crate) struct AllowOptions {
    pub(crate) addresses: Vec<Network>,
    pub(crate) address_mode: AddressMode,
    pub(crate) tunnel: Tunnel,
    pub(crate) methods: Vec<MethodName>,
    /// Shared, since each session has its own copy of a preset's rules.
    pub(crate) paths: Arc<[PathPattern]>,
    pub(crate) inject: Option<Injection>,
    pub(crate) anonymous: bool,
    /// `None` leaves a preset's scan in force.
    pub(crate) scan: Option<Scan>,
    pub(crate) ask: bool,
    pub(crate) upload_limit: Option<Size>,
    pub(crate) requests_per_minute: Option<NonZeroU32>,
    pub(crate) api: Option<Arc<ApiOptions>>,
}

/// Which non-public addresses a rule's hosts may resolve to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AddressMode {
    /// Those in its `addresses`.
    #[default]
    Listed,
    /// All but the link-local ones and those of metadata services. No policy file can ask for this.
    AnyButMetadata,
}

impl Rule {
    /// An allow for every port, from values and not from a policy's text.
    pub fn allow(
        location: Location,
        hosts: HostMatcher,
        address_mode: AddressMode,
        tunnel: Tunnel,
    ) -> Self {
        let options = AllowOptions { address_mode, tunnel, ..AllowOptions::default() };
        Self::new(location, hosts, Ports::Any, Effect::Allow(options))
    }

    /// A deny for every port, which alerts.
    pub fn deny(location: Location, hosts: HostMatcher) -> Self {
        Self::new(location, hosts, Ports::Any, Effect::Deny { alert: true })
    }

    pub(crate) fn new(
        location: Location,
        hosts: HostMatcher,
        ports: Ports,
        effect: Effect,
    ) -> Self {
        Self { location, span: 0..0, preset: None, stand_ins: None, hosts, ports, effect }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Its hosts and ports, spelled the same wherever it stands. Stored upload counts are keyed by this.
    pub fn hosts_and_ports(&self) -> String {
        let Ports::Listed(ports) = &self.ports else { return format!("{self}, ports = \"any\"") };
        let ports: BTreeSet<_> = ports.iter().collect();
        let ports: Vec<_> = ports.iter().map(ToString::to_string).collect();
        format!("{self}, ports = [{}]", ports.join(", "))
    }

    pub fn intercepts_tls(&self) -> bool {
        self.allow_options().is_some_and(AllowOptions::needs_interception)
    }

    /// What it injects, and where the policy's text has it.
    pub fn injection(&self) -> Option<(&Injection, Range<usize>)> {
        Some((self.allow_options()?.inject.as_ref()?, self.span.clone()))
    }

    /// The pinned form of the preset that has this rule.
    pub fn pinned_preset(&self) -> Option<PinnedPreset> {
        PinnedPreset::of(self.preset?.name)
    }

    pub fn api(&self) -> Option<Api> {
        self.api_options()?.api
    }

    /// The repositories that it names. A name may have stars.
    pub fn repos(&self) -> impl Iterator<Item = &str> {
        self.api_options().into_iter().flat_map(ApiOptions::named_repos)
    }

    /// Whether it is the user's own, and says for all of its host which repositories may be changed.
    pub fn chooses_repos(&self) -> bool {
        !self.is_from_preset()
            && !self.is_narrow()
            && self.api_options().is_some_and(ApiOptions::speaks_of_repos)
    }

    /// Its hosts, ports, methods and paths, spelled the same wherever it stands.
    pub fn routes(&self) -> String {
        let Outline { methods, paths, .. } = Outline::of(self);
        format!("{}, methods = {methods:?}, paths = {paths:?}", self.hosts_and_ports())
    }

    pub(crate) fn api_options(&self) -> Option<&ApiOptions> {
        self.allow_options()?.api.as_deref()
    }

    /// Whether it keeps anything from its hosts that a client could send.
    pub(crate) fn is_restrictive(&self) -> bool {
        self.allow_options().is_none_or(|it| {
            it.is_narrow() || it.ask || it.upload_limit.is_some() || it.reads_api()
        })
    }

    pub fn is_from_preset(&self) -> bool {
        self.preset.is_some()
    }

    pub(crate) fn is_narrow(&self) -> bool {
        self.allow_options().is_some_and(AllowOptions::is_narrow)
    }

    /// Whether it lists routes of a preset that is not read-only. See [`crate::admit`].
    pub(crate) fn is_route_list(&self) -> bool {
        self.preset.is_some_and(|preset| !preset.is_read_only()) && self.is_narrow()
    }

    /// Whether it is the user's own, and for one host. Only such a rule replaces a preset's defaults.
    pub(crate) fn is_own_and_exact(&self) -> bool {
        !self.is_from_preset() && matches!(self.hosts, HostMatcher::Pattern(HostPattern::Exact(_)))
    }

    pub(crate) fn is_allow(&self) -> bool {
        matches!(self.effect, Effect::Allow(_))
    }

    pub(crate) fn allow_options(&self) -> Option<&AllowOptions> {
        match &self.effect {
            Effect::Allow(options) => Some(options),
            Effect::Deny { .. } => None,
        }
    }
}

impl AllowOptions {
    /// Whether it allows only some requests.
    pub(crate) fn is_narrow(&self) -> bool {
        !self.methods.is_empty() || !self.paths.is_empty()
    }

    pub(crate) fn needs_interception(&self) -> bool {
        self.inject.is_some() || self.inspects_requests()
    }

    /// Whether it needs interception even as a guard, which injects nothing.
    pub(crate) fn inspects_requests(&self) -> bool {
        let looks_at_each = self.ask || self.requests_per_minute.is_some();
        self.is_narrow()
            || self.anonymous
            || self.scan.is_some_and(Scan::is_on)
            || self.reads_api()
            || looks_at_each && self.tunnel != Tunnel::Tcp
    }

    pub(crate) fn reads_api(&self) -> bool {
        self.api.as_ref().is_some_and(|it| it.api.is_some())
    }

    /// Whether its `ask`, `api` and `requests_per_minute` hold for a request. In doubt, yes: another rule
    /// may admit a spelling of the path that the origin takes for this rule's.
    pub(crate) fn concerns(&self, method: &Method, path: Option<&Interpretations>) -> bool {
        let on_path = |pattern: &PathPattern| path.is_none_or(|path| pattern.may_match(path));
        let is_method =
            |listed: &MethodName| listed.0.as_str().eq_ignore_ascii_case(method.as_str());
        (self.methods.is_empty() || self.methods.iter().any(is_method))
            && (self.paths.is_empty() || self.paths.iter().any(on_path))
    }

    /// Whether its only methods are GET and HEAD.
    pub(crate) fn only_reads(&self) -> bool {
        let reads = |listed: &MethodName| matches!(listed.0, Method::GET | Method::HEAD);
        !self.methods.is_empty() && self.methods.iter().all(reads)
    }

    /// Whether some request is admitted by both. In doubt, yes.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let methods = self.methods.is_empty()
            || other.methods.is_empty()
            || self.methods.iter().any(|method| other.methods.contains(method));
        let paths = self.paths.is_empty()
            || other.paths.is_empty()
            || self.paths.iter().any(|path| other.paths.iter().any(|it| it.overlaps(path)));
        methods && paths
    }

    pub(crate) fn admits(&self, method: &Method, path: Option<&Interpretations>) -> bool {
        let on_path = |pattern: &PathPattern| path.is_some_and(|path| pattern.matches(path));
        (self.methods.is_empty() || self.methods.iter().any(|listed| listed.0 == method))
            && (self.paths.is_empty() || self.paths.iter().any(on_path))
    }
}

/// The rule's host key, as a policy spells it.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hosts.fmt(f)
    }
}

impl fmt::Display for HostMatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pattern(pattern) => write!(f, "host = \"{pattern}\""),
            Self::Regex(regex) => write!(f, "host_regex = '{}'", regex.text),
        }
    }
}
