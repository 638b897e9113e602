//! The well-known forms of secret. Each starts with a prefix that is no secret itself.

use super::Search;

/// No form is shorter, with its prefix.
pub(super) const SHORTEST: usize = 20;

pub(super) struct Form {
    pub(super) kind: &'static str,
    pub(super) prefixes: &'static [&'static str],
    /// What may follow the prefix beside letters and digits.
    pub(super) signs: &'static [u8],
    /// How many such characters make it a secret.
    pub(super) length: usize,
    pub(super) edges: Edges,
    /// The domains of its provider, where it is a credential and not a leak.
    homes: &'static [&'static str],
}

/// A short prefix also turns up inside names and encoded data, so it needs more around it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edges {
    Open,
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
pub(super) const FORMS: &[Form] = &[
    form(AWS_KEY, &["AKIA", "ASIA"], b"", 16, Edges::Both, AWS),
    form("a Google API key", &["AIzaSy"], b"_-", 33, Edges::Both, GOOGLE),
    form("a Google client secret", &["GOCSPX-"], b"_-", 28, Edges::Open, GOOGLE),
    form("a Google access token", &["ya29."], b"_-.", 60, Edges::Open, GOOGLE),
    form("an Azure client secret", &["8Q~"], b"_-.~", 34, Edges::End, AZURE),
    form("an Azure storage key", &["AccountKey="], b"+/", 86, Edges::Open, AZURE),
    form("a GitHub token", &["ghp_", "gho_", "ghu_", "ghs_"], b"", 36, Edges::End, GITHUB),
    form("a GitHub token", &["github_pat_"], b"_", 82, Edges::Open, GITHUB),
    form("a GitLab token", &["glpat-"], b"_-", 20, Edges::Open, &["gitlab.com"]),
    form(VAULT_TOKEN, &["hvs.", "hvb."], b"_-", 24, Edges::Open, &[]),
    form("a Slack token", &["xoxb-", "xoxp-"], b"-", 40, Edges::Open, &["slack.com"]),
    form("an Anthropic key", &["sk-ant-api03-", "sk-ant-admin01-", "sk-ant-oat01-"], b"_-", 80, Edges::Open, &["anthropic.com"]),
    form("an OpenAI key", &["sk-proj-", "sk-svcacct-", "sk-admin-"], b"_-", 48, Edges::Open, &["openai.com"]),
    // The mark in the middle of an older key, whose `sk-` is too common to wait at.
    form("an OpenAI key", &["T3BlbkFJ"], b"", 20, Edges::End, &["openai.com"]),
    form("a Hugging Face token", &["hf_"], b"", 34, Edges::Both, &["huggingface.co", "hf.co"]),
];

/// What documentation and templates put where a key belongs. The last is the Azure emulator's key.
#[rustfmt::skip]
const STAND_INS: &[&str] = &[
    "example", "placeholder", "redacted", "dummy", "your_", "your-", "xxxxx", "123456", "abcdef",
    "eby8vdm02xnocqfl",
];

const fn form(
    kind: &'static str,
    prefixes: &'static [&'static str],
    signs: &'static [u8],
    length: usize,
    edges: Edges,
    homes: &'static [&'static str],
) -> Form {
    Form { kind, prefixes, signs, length, edges, homes }
}

impl Form {
    pub(super) fn is_sought(&self, search: &Search) -> bool {
        let is_under = |domain: &&str| {
            let front = search.host.as_ref().and_then(|host| host.strip_suffix(domain));
            front.is_some_and(|front| front.is_empty() || front.ends_with('.'))
        };
        let at_home =
            self.homes.iter().any(is_under) || self.kind == VAULT_TOKEN && search.is_vault;
        !search.only_tokens && !at_home
    }

    /// Whether what follows the prefix could have been issued.
    pub(super) fn is_real(&self, text: &[u8]) -> bool {
        let lower = String::from_utf8_lossy(text).to_ascii_lowercase();
        let is_filler = text.windows(8).any(|run| run.iter().all(|&byte| byte == run[0]));
        let fits = match self.kind {
            AWS_KEY => text.iter().all(|byte| matches!(byte, b'A'..=b'Z' | b'2'..=b'7')),
            // Not a name in the manner of `hvs.read_secret_version_by_path`.
            _ => text.iter().any(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit()),
        };
        fits && !is_filler && !STAND_INS.iter().any(|word| lower.contains(word))
    }
}
