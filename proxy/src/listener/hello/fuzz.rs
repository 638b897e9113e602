//! The verdict on a ClientHello does not depend on how it arrives, and one that passes names the host.

use portcullis_policies::Host;

use crate::fuzz::pieces;
use crate::listener::hello::{HANDSHAKE, Hello};

const HOST: &str = "allowed.test";

/// The input is three sizes of pieces, and then the stream.
pub(crate) fn check(input: &[u8]) -> bool {
    let Some((sizes, stream @ [HANDSHAKE, ..])) = input.split_at_checked(3) else { return false };
    let Ok(host) = Host::parse(HOST) else { return false };
    // `None` while it waits for more.
    let verdict = |pieces: Vec<&[u8]>| {
        let mut hello = Hello::default();
        let mut outcomes = pieces.iter().map(|piece| hello.feed(piece, &host));
        outcomes.find(|outcome| !matches!(outcome, Ok(false))).map(|outcome| outcome.is_ok())
    };
    let whole = verdict(vec![stream]);
    assert_eq!(verdict(pieces(stream, sizes)), whole, "in pieces, and whole");
    assert_eq!(verdict(pieces(stream, &[1])), whole, "byte by byte, and whole");
    if whole == Some(true) {
        let names = server_names(stream).unwrap_or_default();
        let names: Vec<_> =
            names.iter().map(|name| name.strip_suffix('.').unwrap_or(name)).collect();
        assert_eq!(names, [HOST], "an origin reads other names");
    }
    whole == Some(true)
}

/// A second reader, which takes the first name of each `server_name` extension (RFC 6066, section 3).
fn server_names(mut stream: &[u8]) -> Option<Vec<String>> {
    let mut handshake = Vec::new();
    while let Some(record) = field(&mut stream, 3, 2) {
        handshake.extend(record);
    }
    let mut hello = field(&mut &handshake[..], 1, 3)?;
    // The version, the random and the session; the cipher suites; the compression methods.
    for (skip, width) in [(34, 1), (0, 2), (0, 1)] {
        field(&mut hello, skip, width)?;
    }
    let mut extensions = field(&mut hello, 0, 2)?;
    let mut names = Vec::new();
    while !extensions.is_empty() {
        let is_name = extensions.starts_with(&[0, 0]);
        let mut body = field(&mut extensions, 2, 2)?;
        if is_name {
            let name = field(&mut field(&mut body, 0, 2)?, 1, 2)?;
            names.push(String::from_utf8_lossy(name).to_ascii_lowercase());
        }
    }
    Some(names)
}

/// Passes over `skip` bytes, and takes what a length of `width` bytes then announces.
fn field<'b>(bytes: &mut &'b [u8], skip: usize, width: usize) -> Option<&'b [u8]> {
    let length = &bytes.split_off(..skip + width)?[skip..];
    bytes.split_off(..length.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}
