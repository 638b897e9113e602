//! What passes the scrubber never holds the secret, however it is cut and framed.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use memchr::memmem;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::spellings::{BLANK, Spellings};
use super::{Framing, Scrubber};
use crate::fuzz::pieces;

/// The input is a framing, three sizes of pieces, the secret, a newline and an answer.
/// In the answer, the bytes 1, 2 and 3 stand for spellings of the secret.
pub(crate) fn check(input: &[u8]) -> bool {
    let Some(([framing, sizes @ ..], rest)) = input.split_first_chunk::<4>() else { return false };
    let Some(newline) = memchr::memchr(b'\n', rest) else { return false };
    let Ok(secret) = str::from_utf8(&rest[..newline]) else { return false };
    // Blanks could spell a secret that holds one.
    if !(4..=60).contains(&secret.len()) || secret.as_bytes().contains(&BLANK) {
        return false;
    }
    let escaped = utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string();
    let spellings = [secret.to_owned(), escaped, STANDARD_NO_PAD.encode(secret)];
    let spell = |byte: &u8| match byte {
        1..=3 => spellings[usize::from(byte - 1)].clone().into_bytes(),
        _ => vec![*byte],
    };
    let answer: Vec<_> = rest[newline + 1..].iter().take(256).flat_map(spell).collect();
    let length = (answer.len() as u64).to_be_bytes();
    let (framing, header) = match framing % 3 {
        0 => (None, Vec::new()),
        1 => (Some(Framing::grpc()), length[3..].to_vec()),
        _ if answer.len() < 126 => (Some(Framing::websocket()), vec![0x81, length[7]]),
        _ => (Some(Framing::websocket()), [&[0x81, 126], &length[6..]].concat()),
    };
    let forms = Arc::new(Spellings::of(secret, secret));
    let message = [&header[..], &answer].concat();
    let stream = message.repeat(2);
    let mut scrubber = Scrubber::new(forms.clone(), framing);

    let mut passed = Vec::new();
    for piece in pieces(&stream, sizes) {
        passed.extend(scrubber.push(piece, false));
        assert!(scrubber.held() < 3 * secret.len(), "it holds back too much");
    }
    assert!(header.is_empty() || scrubber.held() == 0, "it holds back part of a whole frame");
    passed.extend(scrubber.push(&[], true));
    assert_eq!(passed.len(), stream.len());
    assert!(passed.iter().zip(&stream).all(|(now, was)| now == was || *now == BLANK));
    for message in passed.chunks(message.len().max(1)) {
        assert!(
            spellings.iter().all(|it| memmem::find(message, it.as_bytes()).is_none()),
            "it passed"
        );
    }
    if header.is_empty() {
        assert_eq!(&passed, forms.blanked(&stream).as_ref().unwrap_or(&stream), "the cuts matter");
    }
    passed != stream
}
