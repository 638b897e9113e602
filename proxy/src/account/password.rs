//! Basic authentication at the proxy.

use std::collections::HashMap;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderValue;
use portcullis_config::User;
use secrecy::ExposeSecret;

/// What a `Proxy-Authorization` header claims.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Login {
    pub(crate) name: String,
    password: PasswordHash,
}

/// Hashed, so that comparing two takes the same time whatever their lengths.
#[derive(Clone, PartialEq, Eq, Hash)]
struct PasswordHash(Vec<u8>);

/// The config's `[[proxy.users]]`. A name may have several passwords, as during a rotation.
#[derive(Default)]
pub(crate) struct Users {
    pub(crate) required: bool,
    passwords: HashMap<String, Vec<PasswordHash>>,
}

impl Login {
    pub(crate) fn parse(header: &HeaderValue) -> Option<Self> {
        let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
        let decoded = STANDARD
            .decode(encoded.trim())
            .ok()
            .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        let (name, password) = str::from_utf8(&decoded).ok()?.split_once(':')?;
        Some(Self { name: name.to_owned(), password: PasswordHash::of(password) })
    }

    pub(crate) fn has_password_hashed_as(&self, base64: &str) -> bool {
        STANDARD.decode(base64).is_ok_and(|hash| self.has_password(&hash))
    }

    fn has_password(&self, hash: &[u8]) -> bool {
        verify_slices_are_equal(&self.password.0, hash).is_ok()
    }
}

impl PasswordHash {
    fn of(password: &str) -> Self {
        Self(digest(&SHA256, password.as_bytes()).as_ref().to_vec())
    }
}

impl Users {
    /// A user whose password cannot be read is left out, and its error is returned beside the rest.
    pub(crate) fn read(users: &[User]) -> (Self, Option<std::io::Error>) {
        let (mut passwords, mut failure) = (HashMap::<_, Vec<_>>::new(), None);
        for user in users {
            match user.password.read() {
                Ok(password) => passwords
                    .entry(user.name.clone())
                    .or_default()
                    .push(PasswordHash::of(password.expose_secret())),
                Err(error) => failure = Some(error),
            }
        }
        (Self { required: !users.is_empty(), passwords }, failure)
    }

    pub(crate) fn accept(&self, login: &Login) -> bool {
        self.passwords
            .get(&login.name)
            .is_some_and(|hashes| hashes.iter().any(|hash| login.has_password(&hash.0)))
    }
}
