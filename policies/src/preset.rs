//! The policies in `presets/`, which another policy takes in by name.

use crate::{Source, nearest};

const PRESETS: [(&str, &str); 5] = [
    ("anthropic", include_str!("../presets/anthropic.toml")),
    ("gemini", include_str!("../presets/gemini.toml")),
    ("github", include_str!("../presets/github.toml")),
    ("huggingface", include_str!("../presets/huggingface.toml")),
    ("openai", include_str!("../presets/openai.toml")),
];

pub(crate) fn names() -> [&'static str; PRESETS.len()] {
    PRESETS.map(|(name, _)| name)
}

pub(crate) fn source(name: &str) -> Result<Source, String> {
    let wanted = name.trim().to_ascii_lowercase();
    if let Some((name, text)) = PRESETS.iter().find(|(name, _)| *name == wanted) {
        return Ok(Source::new(&format!("preset {name}"), text));
    }
    let mend = match nearest(&wanted, names()) {
        Some(near) => format!("did you mean {near:?}?"),
        None => format!("the presets are: {}", names().join(", ")),
    };
    Err(format!("there is no preset {name:?}\n{mend}"))
}
