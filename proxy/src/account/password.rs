//! Passwords at the proxy.

use std::collections::HashMap;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use portcullis_config::User;
use secrecy::ExposeSecret;

/// The name and the password that a client gives.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Login {
    pub(super) name: String,
    password: PasswordHash,
}

/// Hashed, so that comparing two takes the same time whatever their lengths.
#[derive(Clone, PartialEq, Eq, Hash)]
struct PasswordHash(Vec<u8>);

/// The config's `[[proxy.users]]`. A name may have several passwords, as during a rotation.
#[derive(Default)]
pub(crate) struct Users {
    pub(super) required: bool,
    passwords: HashMap<String, Vec<PasswordHash>>,
}

impl Login {
    pub(crate) fn new(name: &str, password: &str) -> Self {
        Self { name: name.to_owned(), password: PasswordHash::of(password) }
    }

    pub(super) fn has_password_hashed_as(&self, base64: &str) -> bool {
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
    /// A user whose password cannot be read is left out, and adds to `errors`.
    pub(crate) fn read(users: &[User], errors: &mut Vec<anyhow::Error>) -> Self {
        let mut passwords = HashMap::<_, Vec<_>>::new();
        for user in users {
            match user.password.read() {
                Ok(password) => {
                    let hash = PasswordHash::of(password.expose_secret());
                    passwords.entry(user.name.clone()).or_default().push(hash);
                }
                Err(error) => {
                    errors.push(anyhow::anyhow!("{error}; the user {} is locked out", user.name))
                }
            }
        }
        Self { required: !users.is_empty(), passwords }
    }

    pub(super) fn accept(&self, login: &Login) -> bool {
        self.passwords
            .get(&login.name)
            .is_some_and(|hashes| hashes.iter().any(|hash| login.has_password(&hash.0)))
    }
}
