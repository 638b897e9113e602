//! Keeps a secret that was pasted into a file out of the error that it causes.

use std::sync::LazyLock;

use regex::Regex;

/// Each pattern's first group is the secret. None has a Unicode `\w`: it makes a pattern huge, and
/// with it the scratch space that stays behind for each thread that has rejected a policy.
static SECRETS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [
        // The value of a key such as `token` or `secret_id`, but not of `token_file`.
        r#"(?i)(?:token|secret|password|approle|authorization|_id|(?:api|routing).?key)"?\s*[=:]\s*["']?([^"'{\s][^"']*)"#,
        // A Vault token or a signing secret, wherever it stands.
        r"\b(?:hv[sbr]\.|whsec_)([[:word:]+/=-]{16,})",
        // The logins in a tinyproxy.conf.
        r"(?i)^\s*(?:basicauth\s+\S+|upstream\s+\S+)\s+(\S+)",
        // A URL's user and password.
        r#"://([^/@\s"']+)@"#,
        // A webhook's path, which often is its secret.
        r#"(?i)\bur[li][[:word:]]*\s*=\s*["']?(?:[^/\s"']+://)?[^/\s"']+/([^/\s"'][^\s"']{15,})"#,
    ]
    .iter()
    .filter_map(|pattern| Regex::new(pattern).ok())
    .collect()
});

/// The line, and a message that may quote it, with the line's secrets blanked. Columns stay as they were.
pub(crate) fn secrets(line: &str, message: &str) -> (String, String) {
    let mut is_secret = vec![false; line.len()];
    let mut message = message.to_owned();
    for pattern in SECRETS.iter() {
        for secret in pattern.captures_iter(line).filter_map(|groups| groups.get(1)) {
            is_secret[secret.range()].fill(true);
            if secret.len() > 3 {
                message = message.replace(secret.as_str(), "***");
            }
        }
    }
    let shown = line.char_indices().map(|(at, c)| if is_secret[at] { '*' } else { c });
    (shown.collect(), message)
}

#[cfg(test)]
mod tests {
    use super::secrets;

    #[test]
    fn a_pasted_secret_is_never_shown() {
        for line in [
            r#"token = "hunter2hunter2hunter2""#,
            r#"approle = { secret_id = 'hunter2hunter2hunter2' }"#,
            r#"address = "https://me:hunter2hunter2hunter2@vault.test""#,
            r#"url = "htps://chat.test/hooks/hunter2hunter2hunter2""#,
            "hvs.hunter2hunter2hunter2",
        ] {
            let (shown, message) = secrets(line, &format!("cannot use {line}"));
            assert!(
                !shown.contains("hunter2") && !message.contains("hunter2"),
                "{shown} / {message}"
            );
        }
        assert_eq!(secrets(r#"token_file = "vault-token""#, "").0, r#"token_file = "vault-token""#);
    }
}
