//! The well-known formats of secret. Each starts with a prefix that is no secret itself.

use super::Search;

/// No format is shorter, with its prefix.
pub(super) const MIN_LENGTH: usize = 20;

pub(super) struct SecretFormat {
    pub(super) kind: &'static str,
    pub(super) prefixes: &'static [&'static str],
    /// What may follow the prefix beside letters and digits.
    pub(super) punctuation: &'static [u8],
    /// How many such characters make it a secret.
    pub(super) length: usize,
    pub(super) boundary: Boundary,
    /// The domains of its provider, where it is a credential and not a leak.
    provider_domains: &'static [&'static str],
}

/// A short prefix also turns up inside names and encoded data, so it needs more around it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Boundary {
    None,
    /// The word must end with the secret.
    End,
    /// It must also start with it.
    Both,
}

const AWS_KEY: &str = "an AWS access key";
const VAULT_TOKEN: &str = "a Vault token";
const AWS: &[&str] = &["amazonaws.com", "amazonaws.com.cn", "api.aws", "on.aws"];
const GOOGLE: &[&str] = &["googleapis.com", "google.com"];
const AZURE: &[&str] = &["microsoftonline.com", "azure.com", "windows.net"];
const GITHUB: &[&str] = &["github.com", "githubusercontent.com", "githubcopilot.com"];

#[rustfmt::skip]
pub(super) const FORMATS: &[SecretFormat] = &[
    format(AWS_KEY, &["AKIA", "ASIA"], b"", 16, Boundary::Both, AWS),
    format("a Google API key", &["AIzaSy"], b"_-", 33, Boundary::Both, GOOGLE),
    format("a Google client secret", &["GOCSPX-"], b"_-", 28, Boundary::None, GOOGLE),
    format("a Google access token", &["ya29."], b"_-.", 60, Boundary::None, GOOGLE),
    format("an Azure client secret", &["8Q~"], b"_-.~", 34, Boundary::End, AZURE),
    format("an Azure storage key", &["AccountKey="], b"+/", 86, Boundary::None, AZURE),
    format("a GitHub token", &["ghp_", "gho_", "ghu_", "ghs_"], b"", 36, Boundary::End, GITHUB),
    format("a GitHub token", &["github_pat_"], b"_", 82, Boundary::None, GITHUB),
    format("a GitLab token", &["glpat-"], b"_-", 20, Boundary::None, &["gitlab.com"]),
    format(VAULT_TOKEN, &["hvs.", "hvb."], b"_-", 24, Boundary::None, &[]),
    format("a Slack token", &["xoxb-", "xoxp-"], b"-", 40, Boundary::None, &["slack.com"]),
    format("an Anthropic key", &["sk-ant-api03-", "sk-ant-admin01-", "sk-ant-oat01-"], b"_-", 80, Boundary::None, &["anthropic.com"]),
    format("an OpenAI key", &["sk-proj-", "sk-svcacct-", "sk-admin-"], b"_-", 48, Boundary::None, &["openai.com"]),
    // The mark in the middle of an older key, whose `sk-` is too common to wait at.
    format("an OpenAI key", &["T3BlbkFJ"], b"", 20, Boundary::End, &["openai.com"]),
    format("a Hugging Face token", &["hf_"], b"", 34, Boundary::Both, &["huggingface.co", "hf.co"]),
];

/// What documentation and templates put where a key belongs. The last is the Azure emulator's key.
#[rustfmt::skip]
const PLACEHOLDERS: &[&str] = &[
    "example", "placeholder", "redacted", "dummy", "your_", "your-", "xxxxx", "123456", "abcdef",
    "eby8vdm02xnocqfl",
];

const fn format(
    kind: &'static str,
    prefixes: &'static [&'static str],
    punctuation: &'static [u8],
    length: usize,
    boundary: Boundary,
    provider_domains: &'static [&'static str],
) -> SecretFormat {
    SecretFormat { kind, prefixes, punctuation, length, boundary, provider_domains }
}

impl SecretFormat {
    pub(super) fn is_searched_for(&self, search: &Search) -> bool {
        let is_under = |domain: &&str| {
            let front = search.host.as_ref().and_then(|host| host.strip_suffix(domain));
            front.is_some_and(|front| front.is_empty() || front.ends_with('.'))
        };
        let goes_to_provider = self.provider_domains.iter().any(is_under)
            || self.kind == VAULT_TOKEN && search.is_vault;
        !search.only_tokens && !goes_to_provider
    }

    /// Whether what follows the prefix could have been issued.
    pub(super) fn is_plausible(&self, text: &[u8]) -> bool {
        let lower = String::from_utf8_lossy(text).to_ascii_lowercase();
        let is_filler = text.windows(8).any(|run| run.iter().all(|&byte| byte == run[0]));
        let fits = match self.kind {
            AWS_KEY => text.iter().all(|byte| matches!(byte, b'A'..=b'Z' | b'2'..=b'7')),
            // Not a name in the manner of `hvs.read_secret_version_by_path`.
            _ => text.iter().any(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit()),
        };
        fits && !is_filler && !PLACEHOLDERS.iter().any(|word| lower.contains(word))
    }
}
