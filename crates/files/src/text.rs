//! The one place where a file's bytes become text.

use std::io::Read;
use std::path::Path;

use encoding_rs::{DecoderResult, UTF_8};
use secrecy::zeroize::Zeroizing;

use crate::{Invalid, Location, Problem, Size, Source, open_file};

/// Reads a file of up to [`Source::DEFAULT_LIMIT`], and [`decode`]s it.
pub fn read_text(path: &Path) -> Result<String, Invalid> {
    decode(&path.display().to_string(), &read_bytes(path, Source::DEFAULT_LIMIT)?)
}

/// Decodes UTF-8, or the UTF-16 that a byte-order mark announces. The mark is dropped.
///
/// An error names the file and the line. It quotes nothing, since the file may hold a secret.
pub fn decode(name: &str, bytes: &[u8]) -> Result<String, Invalid> {
    let mut decoder = UTF_8.new_decoder();
    // Sized once, so that growing leaves no stray copy of a secret in freed memory.
    let capacity = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
    let mut text = Zeroizing::new(String::with_capacity(capacity.unwrap_or_default()));
    let (result, _) = decoder.decode_to_string_without_replacement(bytes, &mut text, true);
    if result == DecoderResult::InputEmpty {
        return Ok(std::mem::take(&mut text));
    }
    // The decoder has stopped at the first bad byte.
    let location = Location { file: name.into(), line: text.matches('\n').count() + 1 };
    let encoding = decoder.encoding().name();
    let message = format!("this line is not {encoding} text\nsave the file as UTF-8");
    Err(Problem::about_line(&location, &message).into())
}

pub(crate) fn read_bytes(path: &Path, limit: Size) -> Result<Vec<u8>, Problem> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    open_file(path)
        .and_then(|file| file.take(limit.0.saturating_add(1)).read_to_end(&mut bytes))
        .map_err(|error| Problem::about_file(&name, format!("cannot read {name}: {error}")))?;
    if bytes.len() as u64 > limit.0 {
        let message = format!("{name} is larger than the limit of {limit}");
        return Err(Problem::about_file(&name, message));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::decode;

    const TEXT: &str = "# café 🏰\r\nhost = 'a.test'\n";

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn a_byte_order_mark_chooses_the_encoding_and_is_dropped() {
        for bytes in [
            TEXT.into(),
            format!("\u{feff}{TEXT}").into(),
            utf16(TEXT, u16::to_le_bytes),
            utf16(TEXT, u16::to_be_bytes),
        ] {
            assert_eq!(decode("f", &bytes).unwrap(), TEXT);
        }
        assert_eq!(decode("f", b"").unwrap(), "");
    }

    #[test]
    fn a_bad_byte_is_refused_with_its_line() {
        let wide = utf16("a\nb\n", u16::to_le_bytes);
        for (bytes, line, encoding) in [
            (b"a\r\n# caf\xe9\r\nb".to_vec(), 2, "UTF-8"),
            (b"cut short \xc3".to_vec(), 1, "UTF-8"),
            // A replacement character that was saved as such is valid.
            (["\u{fffd}\n\n".as_bytes(), b"\x93"].concat(), 3, "UTF-8"),
            ([&wide[..], b"x"].concat(), 3, "UTF-16LE"),
            ([&wide[..], b"\x00\xd8\n\x00"].concat(), 3, "UTF-16LE"),
        ] {
            assert_eq!(
                decode("f", &bytes).unwrap_err().one_line(),
                format!("f:{line}: this line is not {encoding} text; save the file as UTF-8")
            );
        }
    }
}
