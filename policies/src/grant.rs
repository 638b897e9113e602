//! Which credentials a sandbox may ask for, and with which scopes.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use portcullis_files::Location;
use schemars::JsonSchema;
use serde::Deserialize;

/// One `[[grant]]`. A policy has at most one for each credential.
#[derive(Clone, Debug)]
pub struct Grant {
    pub credential: String,
    pub scopes: Vec<Scope>,
    /// `None` leaves it to the default.
    pub ttl: Option<Duration>,
    pub location: Location,
    /// Where the policy's text names the credential, and the ttl.
    pub credential_span: Range<usize>,
    pub ttl_span: Option<Range<usize>>,
}

/// One OAuth scope, such as "invoices:read".
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Scope(String);

impl Scope {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Scope {
    type Error = String;

    /// RFC 6749, section 3.3. A space would smuggle a second scope into the token.
    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty()
            || !text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'"' && byte != b'\\')
        {
            return Err(format!(
                "{text:?} is not a scope\nlist each by itself, in ASCII with no spaces or quotes"
            ));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
