//! Decide: what the caller's policy lets it have. No I/O.

mod injection;

use portcullis_api::{Granted, Grants, TokenRequest};
use portcullis_config::{Credential, DEFAULT_TTL};
use portcullis_events::Event;
use portcullis_files::Location;
use portcullis_policies::{Grant, Scope, Target};

use crate::binding::Binding;
use crate::caller::Caller;
use crate::error::Refusal;

pub(crate) use injection::decide_injection;

/// Only [`decide`] and [`decide_injection`] make one, and minting takes nothing else. `binding`,
/// `key` and `target` are the only text from the request.
pub(crate) struct Permit<'a> {
    pub(crate) caller: &'a Caller,
    /// The credential's.
    pub(crate) name: &'a str,
    /// Of the grant, or of the rule that injects.
    pub(crate) rule: Location,
    pub(crate) credential: &'a Credential,
    /// Space-separated.
    pub(crate) scope: String,
    /// Seconds.
    pub(crate) ttl: u64,
    pub(crate) binding: Option<Binding>,
    /// The `csr` or `public_key` to certify, not yet parsed. Empty for other kinds.
    pub(crate) key: String,
    /// Where the proxy will inject it. `None` if it goes to the sandbox.
    pub(crate) target: Option<Target>,
    _decided: (),
}

pub(crate) fn decide<'a>(caller: &'a Caller, asked: &TokenRequest) -> Result<Permit<'a>, Refusal> {
    if caller.policy.grants().is_empty() {
        return Err(Refusal::NoGrants);
    }
    // One answer whether or not the config has it, so that other callers' credentials stay unknown.
    let (grant, credential) = (caller.policy.grant(&asked.credential))
        .zip(caller.config.credentials.get(&asked.credential).filter(|it| !it.is_lasting()))
        .ok_or_else(|| Refusal::NotGranted { credential: Event::untrusted(&asked.credential) })?;
    let scope = scope(grant, asked.scope.as_deref().unwrap_or_default())?;
    let ttl = longest_ttl(grant, credential).min(asked.ttl.unwrap_or(u64::MAX));
    let binding = Binding::of(asked, credential)?;
    let key = key(credential, asked)?;
    let name = &grant.credential;
    let rule = grant.location.clone();
    let target = None;
    Ok(Permit { caller, name, rule, credential, scope, ttl, binding, key, target, _decided: () })
}

pub(crate) fn grants(caller: &Caller) -> Grants {
    let grants = caller.policy.grants().iter().filter_map(|grant| {
        let credential = caller.config.credentials.get(&grant.credential)?;
        let audience = match credential {
            Credential::Jwt(jwt) => Some(jwt.audience.clone()),
            _ => None,
        };
        Some(Granted {
            credential: grant.credential.clone(),
            kind: credential.kind().to_owned(),
            audience,
            scopes: grant.scopes.iter().map(Scope::to_string).collect(),
            ttl: longest_ttl(grant, credential),
        })
    });
    Grants { grants: grants.collect() }
}

/// Another kind's field is refused, since whoever sent it expects it to do something.
fn key(credential: &Credential, asked: &TokenRequest) -> Result<String, Refusal> {
    let kind = credential.kind();
    let mut key = String::new();
    for (field, value, owner) in
        [("csr", &asked.csr, "pki"), ("public_key", &asked.public_key, "ssh")]
    {
        match (value, owner == kind) {
            (Some(value), true) => key.clone_from(value),
            (None, false) => {}
            (None, true) => {
                return Err(Refusal::Malformed(format!("the kind {kind} needs {field}")));
            }
            (Some(_), false) => {
                return Err(Refusal::Malformed(format!("the kind {kind} takes no {field}")));
            }
        }
    }
    Ok(key)
}

fn scope(grant: &Grant, asked: &str) -> Result<String, Refusal> {
    let granted: Vec<&str> = grant.scopes.iter().map(Scope::as_str).collect();
    let mut chosen = Vec::new();
    for word in asked.split(' ').filter(|word| !word.is_empty()) {
        let Some(&scope) = granted.iter().find(|&&scope| scope == word) else {
            let scope = Event::untrusted(word);
            let choices = granted.join(" ");
            return Err(Refusal::ScopeNotGranted { scope, choices });
        };
        if !chosen.contains(&scope) {
            chosen.push(scope);
        }
    }
    match (chosen.len(), granted.len()) {
        (0, 2..) => Err(Refusal::ScopeNotChosen { choices: granted.join(" ") }),
        (0, _) => Ok(granted.join(" ")),
        _ => Ok(chosen.join(" ")),
    }
}

/// A token's times are whole seconds, so one is the least.
fn longest_ttl(grant: &Grant, credential: &Credential) -> u64 {
    grant.ttl.unwrap_or(DEFAULT_TTL.0).min(credential.max_ttl()).as_secs().max(1)
}

#[cfg(test)]
mod tests {
    use portcullis_files::Source;
    use portcullis_policies::Policy;

    use super::*;

    const CONFIG: &str = "[credentials]
        one = { kind = 'jwt', audience = 'a', max_ttl = '5m' }
        two = { kind = 'jwt', audience = 'b' }
        short = { kind = 'jwt', audience = 'c', max_ttl = '5s' }
        other = { kind = 'jwt', audience = 'd' }";
    const POLICY: &str = "grant = [
        { credential = 'one', scopes = ['read'] },
        { credential = 'two', scopes = ['read', 'list'], ttl = '10s' },
        { credential = 'short', scopes = ['read'] }]";

    fn ask(policy: &str, form: &str) -> Result<(String, u64), Refusal> {
        let config = portcullis_config::Config::from_text(CONFIG).unwrap().live;
        let caller = Caller::under(Policy::parse(&Source::new("policy", policy)).unwrap(), config);
        let asked = serde_urlencoded::from_str(form).unwrap();
        decide(&caller, &asked).map(|permit| (permit.scope, permit.ttl))
    }

    #[test]
    fn permit_has_no_more_than_was_asked_and_granted() {
        for (form, scope, ttl) in [
            ("credential=one", "read", 30),
            ("credential=one&ttl=300", "read", 30),
            ("credential=short", "read", 5),
            ("credential=two&scope=list&ttl=3", "list", 3),
            ("credential=two&scope=list++read+list&ttl=18446744073709551615", "list read", 10),
        ] {
            assert_eq!(ask(POLICY, form).unwrap(), (scope.to_owned(), ttl), "{form}");
        }
    }

    #[test]
    fn wider_scope_is_never_permitted() {
        for scope in ["admin", "read+admin", "READ", "rea", "read%09list", "read,list", "*"] {
            let refusal = ask(POLICY, &format!("credential=two&scope={scope}")).unwrap_err();
            assert!(matches!(refusal, Refusal::ScopeNotGranted { .. }), "{scope}");
        }
        assert!(ask(POLICY, "credential=two").unwrap_err().to_string().contains("read list"));
    }

    #[test]
    fn ungranted_credential_looks_like_an_unknown_one() {
        for form in ["credential=other", "credential=unknown"] {
            assert!(matches!(ask(POLICY, form), Err(Refusal::NotGranted { .. })));
            assert!(matches!(ask("", form), Err(Refusal::NoGrants)));
        }
    }
}
