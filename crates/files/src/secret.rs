//! Reading a secret from its file.

use std::io::{self, ErrorKind, Read};
use std::path::Path;

use secrecy::SecretString;
use secrecy::zeroize::Zeroizing;

use crate::{decode, open_file};

const MAX_SECRET: usize = 64 * 1024;

/// Reads a secret of up to 64 KiB, without a byte-order mark or the final newline.
///
/// An error names the path, and never the content.
pub fn read_secret(path: &Path) -> io::Result<SecretString> {
    let name = format!("the secret file {}", path.display());
    let invalid = |message: String| io::Error::new(ErrorKind::InvalidData, message);
    // Sized once, so that growing leaves no stray copy of the secret in freed memory.
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_SECRET + 1));
    open_file(path)
        .and_then(|file| file.take(MAX_SECRET as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| read_error(path, &cause))?;
    if bytes.len() > MAX_SECRET {
        return Err(invalid(format!("{name} is larger than 64 KiB")));
    }
    let text = Zeroizing::new(decode(&name, &bytes).map_err(|error| invalid(error.one_line()))?);
    let text = text.strip_suffix("\r\n").or_else(|| text.strip_suffix('\n')).unwrap_or(&text);
    if text.trim().is_empty() {
        return Err(invalid(format!("{name} is empty")));
    }
    Ok(text.into())
}

fn read_error(path: &Path, cause: &io::Error) -> io::Error {
    let message = if holds_secret(path) {
        "a secret stands where the name of its file belongs: move it to a file".into()
    } else {
        format!("cannot read the secret file {}: {cause}", path.display())
    };
    io::Error::new(cause.kind(), message)
}

/// Whether a Vault token or a signing secret was pasted in place of a path.
fn holds_secret(path: &Path) -> bool {
    let path = path.to_string_lossy();
    let mut tails = ["hvs.", "whsec_"].into_iter().filter_map(|start| path.split_once(start));
    tails.any(|(_, tail)| tail.len() >= 24)
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn read(bytes: &[u8]) -> io::Result<SecretString> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        read_secret(file.path())
    }

    #[test]
    fn a_secret_that_powershell_wrote_is_read() {
        let bytes: Vec<_> =
            "\u{feff}pässword\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(&bytes).unwrap().expose_secret(), "pässword");
    }

    #[test]
    fn a_secret_in_latin_1_is_refused_and_not_shown() {
        let message = read(b"hunter2\xe9\n").unwrap_err().to_string();
        assert!(message.ends_with(":1: this line is not UTF-8 text; save the file as UTF-8"));
        assert!(!message.contains("hunter2"), "{message}");
    }
}
