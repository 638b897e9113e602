//! A rule as plain facts, for telling a reader what it allows.

use portcullis_files::Size;

use crate::Rule;
use crate::file::Ports;
use crate::rule::HostMatcher;

#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Outline {
    pub allows: bool,
    /// A name, a wildcard, or a regex between slashes.
    pub hosts: String,
    /// Empty for any, as are the next two.
    pub ports: Vec<u16>,
    pub methods: Vec<String>,
    pub paths: Vec<String>,
    pub injects: bool,
    pub upload_limit: Option<Size>,
}

impl Rule {
    pub fn outline(&self) -> Outline {
        let terms = self.terms();
        Outline {
            allows: terms.is_some(),
            hosts: match &self.hosts {
                HostMatcher::Pattern(pattern) => pattern.to_string(),
                HostMatcher::Regex(regex) => format!("/{}/", regex.text),
            },
            ports: match &self.ports {
                Ports::Listed(ports) => ports.to_vec(),
                Ports::Any => Vec::new(),
            },
            methods: terms.iter().flat_map(|it| &it.methods).map(|it| it.0.to_string()).collect(),
            paths: terms.iter().flat_map(|it| &it.paths).map(|it| it.spelling()).collect(),
            injects: terms.is_some_and(|it| it.inject.is_some()),
            upload_limit: terms.and_then(|it| it.upload_limit),
        }
    }
}
