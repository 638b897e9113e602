//! A JWT that is valid for one method and one URL. No I/O.

use portcullis_api::TokenRequest;
use portcullis_config::Credential;
use url::Url;

const MAX_METHOD_LENGTH: usize = 32;
const MAX_URL_LENGTH: usize = 2048;

/// The `htm` and `htu` claims, with the meanings that RFC 9449 gives them.
#[derive(Debug)]
pub(crate) struct Binding {
    pub(crate) method: String,
    pub(crate) url: Url,
}

/// No message quotes the request, whose URL may have a query.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BindingError {
    #[error("this credential is bound to one request; send its method and url")]
    Required,
    #[error("method and url go together, and only a jwt takes them")]
    Misplaced,
    #[error("the method is not one like GET or POST")]
    Method,
    #[error(
        "the url must be http or https, with no user and no hidden '..', in {MAX_URL_LENGTH} bytes"
    )]
    Url,
    #[error("the url is not under the credential's audience, {0}")]
    OutsideAudience(String),
}

impl Binding {
    pub(crate) fn of(
        request: &TokenRequest,
        credential: &Credential,
    ) -> Result<Option<Self>, BindingError> {
        let fields = (request.method.as_deref(), request.url.as_deref());
        match (credential, fields) {
            (Credential::Jwt(jwt), (None, None)) if jwt.bound => Err(BindingError::Required),
            (_, (None, None)) => Ok(None),
            (Credential::Jwt(jwt), (Some(method), Some(url))) => {
                Self::new(method, url, &jwt.audience).map(Some)
            }
            _ => Err(BindingError::Misplaced),
        }
    }

    pub(crate) fn new(method: &str, url: &str, audience: &str) -> Result<Self, BindingError> {
        let is_valid = method.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
        if !is_valid || !(1..=MAX_METHOD_LENGTH).contains(&method.len()) {
            return Err(BindingError::Method);
        }
        let mut url = web_url(url).ok_or(BindingError::Url)?;
        url.set_query(None);
        url.set_fragment(None);
        let has_user = !url.username().is_empty() || url.password().is_some();
        if has_user || url.as_str().len() > MAX_URL_LENGTH || has_hidden_traversal(url.path()) {
            return Err(BindingError::Url);
        }
        if web_url(audience).is_some_and(|audience| !is_under(&url, &audience)) {
            return Err(BindingError::OutsideAudience(audience.to_owned()));
        }
        Ok(Self { method: method.to_ascii_uppercase(), url })
    }
}

fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Parsing resolves a plain `..`. Some servers also find one in `..%2f` or `..;`.
fn has_hidden_traversal(path: &str) -> bool {
    let decoded: Vec<u8> = percent_encoding::percent_decode_str(path).collect();
    decoded.split(|byte| b"/\\;".contains(byte)).any(|segment| segment == b"..")
}

fn is_under(url: &Url, audience: &Url) -> bool {
    let rest = url.path().strip_prefix(audience.path().trim_end_matches('/'));
    url.origin() == audience.origin()
        && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    const AUDIENCE: &str = "https://api.test/v1/";

    #[test]
    fn url_is_normalised_and_loses_its_query() {
        for (audience, url, htu) in [
            (AUDIENCE, "HTTPS://API.test:443/v1/a/../b?key=1#top", "https://api.test/v1/b"),
            (AUDIENCE, "https://api.test/v1", "https://api.test/v1"),
            (AUDIENCE, "https://api.test/v1/a%2Fb", "https://api.test/v1/a%2Fb"),
            ("https://api.test", "https://api.test/any", "https://api.test/any"),
            ("urn:billing", "http://any.test", "http://any.test/"),
        ] {
            let binding = Binding::new("get", url, audience).unwrap();
            assert_eq!((binding.method.as_str(), binding.url.as_str()), ("GET", htu));
        }
    }

    #[test]
    fn url_never_leaves_the_audience() {
        for url in [
            "http://api.test/v1/a",
            "https://api.test:8443/v1/a",
            "https://api.test.other.test/v1/a",
            "https://api.test/v10",
            "https://api.test/v1/../admin",
            "https://api.test/v1/%2e%2e/admin",
            "https://api.test/v1/..%2Fadmin",
            "https://api.test/v1/..;/admin",
            "https://user@api.test/v1/a",
            "/v1/a",
            &format!("{AUDIENCE}{}", "a".repeat(MAX_URL_LENGTH)),
        ] {
            assert!(Binding::new("GET", url, AUDIENCE).is_err(), "{url}");
        }
    }

    #[test]
    fn method_is_one_word() {
        for method in ["", "*", "GET POST", "GET\n"] {
            assert_eq!(Binding::new(method, AUDIENCE, AUDIENCE).unwrap_err(), BindingError::Method);
        }
    }
}
