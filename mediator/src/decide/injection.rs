//! Whether the caller's policy injects a credential into a request. The proxy is not trusted.

use portcullis_api::link::Inject;
use portcullis_config::{Credential, DEFAULT_TTL};
use portcullis_files::Location;
use portcullis_policies::{Injection, Policy, Target};

use super::MintPermit;
use crate::binding::Binding;
use crate::caller::Caller;
use crate::error::TokenError;

pub(crate) fn decide_injection<'a>(
    caller: &'a Caller,
    request: &Inject,
) -> Result<MintPermit<'a>, TokenError> {
    let target = Target::parse(&request.target, None).map_err(|_| TokenError::NotInjected)?;
    let (injection, rule) =
        find_injection(&caller.policy, &target, request).ok_or(TokenError::NotInjected)?;
    let credential = &injection.credential;
    if caller.own_key(credential).is_none() && super::is_withheld(caller, credential) {
        return Err(TokenError::Withheld);
    }
    let (name, credential) = injectable(caller, &injection).ok_or(TokenError::NotInjected)?;
    let binding = match credential {
        Credential::Jwt(jwt) if jwt.bound => {
            let url = format!("https://{target}{}", request.path);
            Some(Binding::new(&request.method, &url, &jwt.audience)?)
        }
        _ => None,
    };
    let scopes: Vec<_> = injection.scopes.iter().map(|scope| scope.as_str()).collect();
    Ok(MintPermit {
        caller,
        name,
        rule,
        credential,
        scope: scopes.join(" "),
        ttl: DEFAULT_TTL.0.min(credential.max_ttl()).as_secs(),
        binding,
        key: String::new(),
        target: Some(target),
        _decided: (),
    })
}

/// The injection of the rule that allows the request, and where that rule is.
fn find_injection(
    policy: &Policy,
    target: &Target,
    request: &Inject,
) -> Option<(Injection, Location)> {
    let method = request.method.parse().ok()?;
    let allowed = policy.decide(target).ok()?;
    let admitted = allowed.admit(&method, &request.path, true).ok()?;
    let injection = admitted.injection().filter(|it| it.credential == request.credential)?;
    Some((injection.clone(), admitted.rule()?.location().clone()))
}

/// A policy may be older than the config, so what was checked when it loaded is checked again.
fn injectable<'a>(caller: &'a Caller, injection: &Injection) -> Option<(&'a str, &'a Credential)> {
    if let Some((name, key)) = caller.own_key(&injection.credential) {
        return Some((name, &key.credential));
    }
    let (name, credential) = caller.config.credentials.get_key_value(&injection.credential)?;
    // A rule that asks for a scoped token must not get a static secret, which has no such limit.
    let loses_scopes = credential.is_lasting() && !injection.scopes.is_empty();
    if loses_scopes || credential.placement().is_none() {
        return None;
    }
    Some((name, credential))
}

#[cfg(test)]
mod tests {
    use portcullis_api::TokenRequest;
    use portcullis_files::Source;

    use super::*;

    const CONFIG: &str = "[credentials]
        key = { kind = 'file', path = 'key' }
        other = { kind = 'file', path = 'other' }";
    const POLICY: &str = "grant = [{ credential = 'other' }]
        allow = [
        { host = 'api.test', ports = [443], methods = ['POST'], paths = ['/v1'], inject = 'key' },
        { host = 'dropped.test', ports = [443], inject = 'dropped' },
        { host = 'scoped.test', ports = [443], inject = 'key', scopes = ['read'] },
        { host = 'open.test' }]";

    fn caller() -> Caller {
        let policy = Policy::parse(&Source::new("policy", POLICY)).unwrap();
        Caller::for_test(policy, portcullis_config::Config::from_text(CONFIG).unwrap().live)
    }

    #[test]
    fn the_proxy_gets_only_what_the_policy_injects_there() {
        let caller = caller();
        for (credential, target, method, path, is_given) in [
            ("key", "api.test:443", "POST", "/v1", true),
            ("other", "api.test:443", "POST", "/v1", false),
            ("key", "open.test:443", "POST", "/v1", false),
            ("key", "api.test:80", "POST", "/v1", false),
            ("key", "api.test:443", "GET", "/v1", false),
            ("key", "api.test:443", "POST", "/v2", false),
            // These two rules were written for an earlier config.
            ("dropped", "dropped.test:443", "GET", "/", false),
            ("key", "scoped.test:443", "GET", "/", false),
        ] {
            let request = Inject {
                principal: caller.principal.clone(),
                peer: caller.peer,
                credential: credential.into(),
                target: target.into(),
                method: method.into(),
                path: path.into(),
            };
            assert_eq!(decide_injection(&caller, &request).is_ok(), is_given, "{request:?}");
        }
    }

    #[test]
    fn a_static_secret_is_not_given_even_under_a_grant() {
        let request = TokenRequest { credential: "other".into(), ..Default::default() };
        assert!(matches!(
            super::super::decide(&caller(), &request),
            Err(TokenError::NotGranted { .. })
        ));
    }
}
