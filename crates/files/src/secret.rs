//! Reading a secret from its file.

use std::io::{self, ErrorKind, Read};
use std::path::Path;

use secrecy::SecretString;
use secrecy::zeroize::Zeroizing;

const MAX_SECRET: usize = 64 * 1024;

/// Reads a secret of up to 64 KiB, without a byte order mark or the final newline.
///
/// An error names the path, and never the content.
pub fn read_secret(path: &Path) -> io::Result<SecretString> {
    let invalid = |problem| {
        let message = format!("the secret file {} {problem}", path.display());
        io::Error::new(ErrorKind::InvalidData, message)
    };
    // Sized once, so that growing leaves no stray copy of the secret in freed memory.
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_SECRET + 1));
    crate::open_file(path)
        .and_then(|file| file.take(MAX_SECRET as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| {
            let message = match holds_secret(path) {
                true => {
                    "a secret stands where the name of its file belongs: move it to a file".into()
                }
                false => format!("cannot read the secret file {}: {cause}", path.display()),
            };
            io::Error::new(cause.kind(), message)
        })?;
    if bytes.len() > MAX_SECRET {
        return Err(invalid("is larger than 64 KiB"));
    }
    let text = str::from_utf8(&bytes).map_err(|_| invalid("is not UTF-8 text"))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let text = text.strip_suffix("\r\n").or_else(|| text.strip_suffix('\n')).unwrap_or(text);
    if text.trim().is_empty() {
        return Err(invalid("is empty"));
    }
    Ok(text.into())
}

/// Whether a Vault token or a signing secret was pasted in place of a path.
fn holds_secret(path: &Path) -> bool {
    let path = path.to_string_lossy();
    let mut tails = ["hvs.", "whsec_"].into_iter().filter_map(|start| path.split_once(start));
    tails.any(|(_, tail)| tail.len() >= 24)
}
