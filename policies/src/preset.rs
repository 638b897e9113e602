//! The policies in `presets/`, which another policy takes in by name.

use portcullis_files::{Source, nearest};

const PRESETS: [(&str, &str); 14] = [
    ("anthropic", include_str!("../presets/anthropic.toml")),
    ("anthropic-pinned", include_str!("../presets/anthropic-pinned.toml")),
    ("gemini", include_str!("../presets/gemini.toml")),
    ("gemini-pinned", include_str!("../presets/gemini-pinned.toml")),
    ("github", include_str!("../presets/github.toml")),
    ("github-pinned", include_str!("../presets/github-pinned.toml")),
    ("github-readonly", include_str!("../presets/github-readonly.toml")),
    ("github-readonly-pinned", include_str!("../presets/github-readonly-pinned.toml")),
    ("huggingface", include_str!("../presets/huggingface.toml")),
    ("huggingface-pinned", include_str!("../presets/huggingface-pinned.toml")),
    ("huggingface-readonly", include_str!("../presets/huggingface-readonly.toml")),
    ("huggingface-readonly-pinned", include_str!("../presets/huggingface-readonly-pinned.toml")),
    ("openai", include_str!("../presets/openai.toml")),
    ("openai-pinned", include_str!("../presets/openai-pinned.toml")),
];

/// The form of a preset that injects a key, and the credential that the config must define for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PinnedPreset {
    pub name: &'static str,
    pub credential: &'static str,
    /// The variable from which the service's own clients read the key.
    pub env: &'static str,
    pub header: &'static str,
    /// `{}` stands for the key.
    pub format: &'static str,
    /// With one, the key is the password of Basic authentication.
    pub username: Option<&'static str>,
}

impl PinnedPreset {
    pub fn all() -> impl Iterator<Item = Self> {
        names().into_iter().filter(|name| name.ends_with("-pinned")).filter_map(Self::of)
    }

    /// `preset` may be the pinned form itself.
    pub fn of(preset: &str) -> Option<Self> {
        let preset = preset.trim().to_ascii_lowercase();
        let wanted = format!("{}-pinned", preset.strip_suffix("-pinned").unwrap_or(&preset));
        let name = names().into_iter().find(|name| *name == wanted)?;
        let credential = name.split('-').next()?;
        let (env, header, format, username) = match credential {
            "anthropic" => ("ANTHROPIC_API_KEY", "x-api-key", "{}", None),
            "gemini" => ("GEMINI_API_KEY", "x-goog-api-key", "{}", None),
            "github" => ("GITHUB_TOKEN", "authorization", "{}", Some("x-access-token")),
            "huggingface" => ("HF_TOKEN", "authorization", "Bearer {}", None),
            "openai" => ("OPENAI_API_KEY", "authorization", "Bearer {}", None),
            _ => return None,
        };
        Some(Self { name, credential, env, header, format, username })
    }
}

pub(crate) fn names() -> [&'static str; PRESETS.len()] {
    PRESETS.map(|(name, _)| name)
}

pub(crate) fn source(name: &str) -> Result<Source, String> {
    let wanted = name.trim().to_ascii_lowercase();
    if let Some((name, text)) = PRESETS.iter().find(|(name, _)| *name == wanted) {
        return Ok(Source::new(&format!("preset {name}"), text));
    }
    let hint = match nearest(&wanted, names()) {
        Some(near) => format!("did you mean {near:?}?"),
        None => format!("the presets are: {}", names().join(", ")),
    };
    Err(format!("there is no preset {name:?}\n{hint}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Policy;

    #[test]
    fn every_preset_has_a_pinned_form_that_injects_the_credential_it_describes() {
        for name in names() {
            let pinned = PinnedPreset::of(name).unwrap();
            assert_eq!(pinned.name.contains("readonly"), name.contains("readonly"));
            let source = source(pinned.name).unwrap();
            let policy = Policy::parse(&source).unwrap();
            let injected: Vec<_> = policy.rules().iter().filter_map(|it| it.injection()).collect();
            assert!(!injected.is_empty());
            assert!(injected.iter().all(|(it, _)| it.credential == pinned.credential));
            let form = match pinned.username {
                Some(username) => format!("username = {username:?}"),
                None => format!("header = {:?}\n#   format = {:?}", pinned.header, pinned.format),
            };
            assert!(
                source.text().contains(&format!("{form}\n#   env = {:?}", pinned.env)),
                "{name}"
            );
        }
        assert_eq!(PinnedPreset::of("gitlab"), None);
    }
}
