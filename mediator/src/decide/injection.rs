//! Whether the caller's policy injects a credential into a request. The proxy's word is not taken.

use portcullis_api::TokenRequest;
use portcullis_api::link::Inject;
use portcullis_config::{Credential, DEFAULT_TTL};
use portcullis_policies::Target;

use super::Permit;
use crate::binding::Binding;
use crate::caller::Caller;
use crate::error::Refusal;

pub(crate) fn decide_injection<'a>(
    caller: &'a Caller,
    asked: &Inject,
) -> Result<Permit<'a>, Refusal> {
    let decided = || {
        let target = Target::parse(&asked.target, None).ok()?;
        let admitted = caller.policy.decide(&target).ok()?;
        let admitted = admitted.admit(&asked.method.parse().ok()?, &asked.path, true).ok()?;
        let injection = admitted.injection().filter(|it| it.credential == asked.credential)?;
        let scope: Vec<_> = injection.scopes.iter().map(|scope| scope.as_str()).collect();
        let (name, credential) = match caller.own_key(&asked.credential) {
            Some((name, key)) => (name, &key.credential),
            None => caller.config.credentials.get_key_value(&asked.credential)?,
        };
        Some((target, admitted.rule()?.location().clone(), name, credential, scope.join(" ")))
    };
    let (target, rule, name, credential, scope) = decided().ok_or(Refusal::NotInjected)?;
    let binding = match credential {
        Credential::Jwt(jwt) if jwt.bound => {
            let method = asked.method.clone();
            let url = format!("https://{target}{}", asked.path);
            let bound = TokenRequest { method: Some(method), url: Some(url), ..Default::default() };
            Binding::of(&bound, credential)?
        }
        _ => None,
    };
    let ttl = DEFAULT_TTL.0.min(credential.max_ttl()).as_secs();
    let target = Some(target);
    let key = String::new();
    Ok(Permit { caller, name, rule, credential, scope, ttl, binding, key, target, _decided: () })
}

#[cfg(test)]
mod tests {
    use portcullis_files::Source;
    use portcullis_policies::Policy;

    use super::*;

    const CONFIG: &str = "[credentials]
        key = { kind = 'file', path = 'key' }
        other = { kind = 'file', path = 'other' }";
    const POLICY: &str = "grant = [{ credential = 'other' }]
        allow = [
        { host = 'api.test', ports = [443], methods = ['POST'], paths = ['/v1'], inject = 'key' },
        { host = 'open.test' }]";

    fn caller() -> Caller {
        let policy = Policy::parse(&Source::new("policy", POLICY)).unwrap();
        Caller::under(policy, portcullis_config::Config::from_text(CONFIG).unwrap().live)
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
        ] {
            let asked = Inject {
                principal: caller.principal.clone(),
                peer: caller.peer,
                credential: credential.into(),
                target: target.into(),
                method: method.into(),
                path: path.into(),
            };
            assert_eq!(decide_injection(&caller, &asked).is_ok(), is_given, "{asked:?}");
        }
    }

    #[test]
    fn a_lasting_secret_is_not_given_even_under_a_grant() {
        let asked = TokenRequest { credential: "other".into(), ..Default::default() };
        assert!(matches!(super::super::decide(&caller(), &asked), Err(Refusal::NotGranted { .. })));
    }
}
