//! What is known of one container or VM, whatever format it came from.

use std::rc::Rc;

/// A file, and a line in it. Line 0 is the file as a whole.
#[derive(Clone, Default)]
pub(super) struct At {
    pub(super) file: Rc<str>,
    pub(super) line: usize,
}

/// A value, or the reason why it cannot be told.
#[derive(Clone)]
pub(super) struct Fact<T> {
    pub(super) value: Result<T, String>,
    pub(super) at: At,
}

#[derive(Default)]
pub(super) struct Description {
    pub(super) name: String,
    /// The containers of a pod share this, and are audited together.
    pub(super) workload: String,
    pub(super) at: At,
    pub(super) platform: Platform,
    pub(super) image: String,
    pub(super) command: Vec<Setting>,
    pub(super) labels: Vec<Setting>,
    pub(super) environment: Vec<Setting>,
    pub(super) runtime: Fact<String>,
    pub(super) user: Fact<String>,
    pub(super) capabilities: Fact<Vec<String>>,
    pub(super) no_new_privileges: Fact<bool>,
    pub(super) seccomp: Fact<Profile>,
    pub(super) access_control: Fact<Profile>,
    pub(super) read_only_root: Fact<bool>,
    pub(super) mounts: Vec<Fact<Mount>>,
    /// What it has of the host's: namespaces, devices, privileged mode.
    pub(super) shared: Vec<Fact<String>>,
    pub(super) memory_limit: Fact<bool>,
    pub(super) cpu_limit: Fact<bool>,
    pub(super) process_limit: Fact<bool>,
    pub(super) deadline: Fact<bool>,
    pub(super) restarts: Fact<bool>,
    pub(super) egress: Vec<Fact<Way>>,
    /// Secrets that the platform hands it, by name.
    pub(super) secrets: Vec<Fact<String>>,
    pub(super) alerts: Fact<bool>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Platform {
    #[default]
    Container,
    Kubernetes,
    Firecracker,
}

/// `value` is `None` where it comes from outside the files. It is never printed.
pub(super) struct Setting {
    pub(super) name: String,
    pub(super) value: Option<String>,
    pub(super) at: At,
}

#[derive(Clone)]
pub(super) enum Profile {
    Unconfined,
    /// Left to the host.
    Unset,
    Named(String),
}

pub(super) struct Mount {
    pub(super) host_path: Option<String>,
    pub(super) target: String,
    pub(super) storage: Storage,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Storage {
    ReadOnly,
    Sized,
    UnsizedMemory,
    UnsizedDisk,
    /// It outlives the sandbox.
    Lasting,
}

/// Where the network leads, with the reason in words.
pub(super) enum Way {
    Gate(String),
    /// To something that may or may not be a gate.
    Limited(String),
    Open(String),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Gate,
    Sandbox,
    Other,
}

impl Description {
    pub(super) fn answers_to(&self, name: &str) -> bool {
        [self.name.as_str(), &self.workload].contains(&name)
            || self.workload.rsplit('/').next() == Some(name)
    }

    pub(super) fn role(&self) -> Role {
        let words = Vec::from_iter(self.command.iter().filter_map(|it| it.value.as_deref()));
        let image = self.image.rsplit('/').next().and_then(|it| it.split([':', '@']).next());
        let is_ours = image == Some("portcullis")
            || words.first().is_some_and(|it| it.ends_with("portcullis"));
        let serves =
            words.iter().any(|it| ["serve", "proxy", "mediator", "vault-setup"].contains(it));
        let is_label = |it: &Setting| {
            it.name.contains("portcullis")
                && (it.name.ends_with("policy") || it.name.ends_with("sandbox"))
        };
        if self.labels.iter().any(is_label) {
            Role::Sandbox
        } else if is_ours && serves {
            Role::Gate
        } else if self.proxy().is_some()
            || self.environment.iter().any(|it| it.name == "PORTCULLIS_SOCKET")
            || ["agent", "sandbox"].iter().any(|word| self.workload.to_lowercase().contains(word))
            || self.runtime.value.as_deref().is_ok_and(has_own_kernel)
        {
            Role::Sandbox
        } else {
            Role::Other
        }
    }

    pub(super) fn proxy(&self) -> Option<&Setting> {
        let names = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
        self.environment.iter().find(|it| names.contains(&it.name.to_uppercase().as_str()))
    }
}

pub(super) fn has_own_kernel(runtime: &str) -> bool {
    ["runsc", "gvisor", "kata", "firecracker", "krun"]
        .iter()
        .any(|it| runtime.to_lowercase().contains(it))
}

impl At {
    pub(super) fn file(name: &str) -> Self {
        Self { file: name.into(), line: 0 }
    }

    pub(super) fn says<T>(&self, value: T) -> Fact<T> {
        Fact { value: Ok(value), at: self.clone() }
    }

    pub(super) fn unknown<T>(&self, why: impl Into<String>) -> Fact<T> {
        Fact { value: Err(why.into()), at: self.clone() }
    }
}

impl<T> Fact<T> {
    pub(super) fn map<U>(self, change: impl FnOnce(T) -> U) -> Fact<U> {
        Fact { value: self.value.map(change), at: self.at }
    }
}

impl<T> Default for Fact<T> {
    fn default() -> Self {
        At::default().unknown("this source does not show it")
    }
}
