//! What a translated pattern comes to when it is matched against hosts.

use portcullis_policies::{HostPattern, can_match_a_host, can_match_within};
use regex_syntax::ParserBuilder;

/// A regex that does not parse is left for the policy to refuse.
pub(super) fn can_match(regex: &str) -> bool {
    let mut parser = ParserBuilder::new();
    let Ok(hir) = parser.unicode(false).utf8(false).case_insensitive(true).build().parse(regex)
    else {
        return true;
    };
    can_match_a_host(&hir)
}

/// Whether a regex for one character matches this one.
pub(super) fn matches_byte(atom: &str, byte: u8, ignore_case: bool) -> bool {
    let mut parser = ParserBuilder::new();
    let hir = parser.unicode(false).utf8(false).case_insensitive(ignore_case).build().parse(atom);
    hir.is_ok_and(|hir| can_match_within(&hir, &[byte]))
}

/// The `host` that matches just what the regex does, if there is one.
pub(super) fn plain(regex: &str) -> Option<HostPattern> {
    let body = regex.strip_prefix('^').unwrap_or(regex).strip_suffix('$')?;
    let (star, name) = body.strip_prefix(r".*\.").map_or(("", body), |domain| ("*.", domain));
    let is_label =
        |label: &str| label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
    let text = format!("{star}{}", name.replace(r"\.", ".").to_ascii_lowercase());
    let pattern: HostPattern = text.parse().ok()?;
    (name.split(r"\.").all(is_label) && pattern.to_string() == text).then_some(pattern)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_for_the_empty_text_or_a_path_matches_no_host() {
        for regex in ["^$", "^()$", r".*example\.com\x2fads.*"] {
            assert!(!can_match(regex), "{regex}");
        }
        for regex in [".*", "^a?$", r"^EXAMPLE\.com$", "^::1$"] {
            assert!(can_match(regex), "{regex}");
        }
    }
}
