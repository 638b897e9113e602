//! Nothing that comes before a secret hides it from the scan, in any of its encodings.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use super::{Scanner, Search};

/// The input is an encoding, and noise. The noise goes before the encoded text, and inside it too.
pub(crate) fn check(input: &[u8]) -> bool {
    let Some((encoding, noise)) = input.split_first() else { return false };
    let key: String = "ghp_".chars().chain(('A'..='Z').chain('0'..='9').rev()).collect();
    let text = [noise, b" ", key.as_bytes(), b" "].concat();
    let each = |spell: fn(&u8) -> String, text: &[u8]| text.iter().map(spell).collect::<String>();
    let encoded = match encoding % 7 {
        0 => text,
        1 => each(|byte| format!("%{byte:02X}"), &text).into(),
        2 => each(|byte| format!("\\u{byte:04x}"), &text).into(),
        3 => STANDARD.encode(text).into(),
        4 => URL_SAFE_NO_PAD.encode(text).into(),
        5 => STANDARD.encode(text).as_bytes().chunks(20).collect::<Vec<_>>().join(&b"\\n"[..]),
        _ => each(|byte| format!("%{byte:02x}"), STANDARD.encode(text).as_bytes()).into(),
    };
    let search = Search::default();
    let mut scanner = Scanner::default();
    // The noise may be a secret itself.
    if scanner.feed(&[noise, b" "].concat(), &search).is_err() {
        return false;
    }
    let found = scanner.feed(&encoded, &search).and_then(|()| scanner.finish(&search));
    assert!(found.is_err(), "missed in {}", encoded.escape_ascii());
    true
}
