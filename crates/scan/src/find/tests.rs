use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use bytes::Bytes;
use fastrand::Rng;
use flate2::{Compression, write::GzEncoder};

use super::formats::FORMATS;
use super::*;

fn letters(rng: &mut Rng, length: usize) -> String {
    (0..length).map(|_| rng.uppercase()).collect()
}

fn token(audience: &str, issuer: &str) -> String {
    let header = r#"{"alg":"ES256","typ":"at+jwt","kid":"k"}"#;
    let claims = serde_json::json!({"iss": issuer, "sub": "s", "aud": audience, "client_id": "s",
        "jti": "01900000-0000-7000-8000-000000000000"});
    format!("{}.{}.", URL_SAFE_NO_PAD.encode(header), URL_SAFE_NO_PAD.encode(claims.to_string()))
}

/// A secret's public start, the rest of it, and its kind.
fn sample(rng: &mut Rng) -> (String, String, &'static str) {
    match FORMATS.get(rng.usize(..FORMATS.len() + 2)) {
        Some(format) => {
            let prefix = format.prefixes[rng.usize(..format.prefixes.len())];
            (prefix.into(), letters(rng, format.length), format.kind)
        }
        None if rng.bool() => (token("https://a.test", "us"), letters(rng, 86), token::KIND),
        None => {
            let formats = [("", "", 'M'), ("OPENSSH ", "", 'b'), ("PGP ", " BLOCK", 'l')];
            let (label, block, first) = formats[rng.usize(..formats.len())];
            let header = format!("-----BEGIN {label}PRIVATE KEY{block}-----\n");
            (header, format!("{first}{}\n", letters(rng, 63)), "a private key")
        }
    }
}

/// Every one of these encodes a text's start as the start of the text's encoding, but for its end.
fn encode(encoding: usize, text: &str) -> Vec<u8> {
    let each = |spell: fn(u8) -> String, text: &str| text.bytes().map(spell).collect::<String>();
    let wrapped = |newline: &str| {
        STANDARD.encode(text).as_bytes().chunks(20).collect::<Vec<_>>().join(newline.as_bytes())
    };
    match encoding {
        0 => text.into(),
        1 => each(|byte| format!("%{byte:02X}"), text).into(),
        2 => each(|byte| format!("\\u{byte:04x}"), text).into(),
        3 => serde_json::to_vec(&serde_json::to_string(text).unwrap()).unwrap(),
        4 => STANDARD.encode(text).into(),
        5 => format!("/a/{}", URL_SAFE_NO_PAD.encode(text)).into(),
        6 => wrapped("\r\n"),
        7 => wrapped("\\n"),
        8 => each(|byte| format!("%{byte:02x}"), &STANDARD.encode(text)).into(),
        _ => STANDARD.encode(serde_json::to_string(text).unwrap()).into(),
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn toward(host: &str) -> Search {
    Search { host: Some(host.into()), issuer: Some("us".into()), ..Search::default() }
}

fn scan(coding: &'static str) -> BodyScan {
    let headers = [(http::header::CONTENT_ENCODING, coding.parse().unwrap())];
    BodyScan::new(toward("b.test"), &headers.into_iter().collect()).unwrap()
}

/// What gets through when a body comes in random pieces, and the refusal if there is one.
fn send(rng: &mut Rng, coding: &'static str, mut body: &[u8]) -> (Vec<u8>, Option<ScanError>) {
    let mut scan = scan(coding);
    let mut passed = Vec::new();
    let most = 1usize << rng.u32(..10);
    while !body.is_empty() {
        let piece = body.split_off(..rng.usize(1..=most).min(body.len())).unwrap();
        match scan.pass(Bytes::copy_from_slice(piece)) {
            Ok(bytes) => passed.extend(bytes),
            Err(error) => return (passed, Some(error)),
        }
    }
    let error = scan.finish(None).map(|bytes| passed.extend(bytes)).err();
    (passed, error)
}

#[test]
fn no_secret_leaves_in_any_encoding_or_split() {
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let (public, private, kind) = sample(rng);
        let encoding = rng.usize(..10);
        let start = " ".repeat(rng.usize(..7)) + &public;
        let body = encode(encoding, &format!("{start}{private}{}", " ".repeat(rng.usize(..3))));
        let (passed, error) = if seed % 4 == 0 {
            let (passed, error) = send(rng, "gzip", &gzip(&body));
            let mut decoder = flate2::write::GzDecoder::new(Vec::new());
            decoder.write_all(&passed).and_then(|()| decoder.flush()).unwrap();
            (decoder.get_ref().clone(), error)
        } else {
            send(rng, "identity", &body)
        };
        assert!(
            matches!(error, Some(ScanError::Leak(Leak(found))) if found == kind),
            "seed {seed}"
        );
        assert!(passed.len() <= encode(encoding, &start).len(), "seed {seed}");
    }
}

#[test]
fn harmless_bodies_pass_byte_for_byte() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let (public, private, _) = sample(rng);
        let noise: String = (0..500).map(|_| rng.char('\0'..='\u{ff}')).collect();
        let near_miss = format!("{noise} {}{}", public.trim_end_matches('.'), &private[..9]);
        let body = encode(rng.usize(..10), &near_miss);
        for (coding, body) in [("gzip", gzip(&body)), ("identity", body)] {
            let (passed, error) = send(rng, coding, &body);
            assert!(error.is_none() && passed == body, "seed {seed}: {error:?}");
        }
    }
}

#[test]
fn only_what_follows_a_prefix_waits() {
    let mut scan = scan("identity");
    for message in ["hello", "task-1", "100%", "\0\0\0\0\x05AKI", " gh"] {
        assert_eq!(scan.pass(message.into()).unwrap(), message);
    }
    assert_eq!(scan.pass("p_Qr".into()).unwrap(), "p_");
    assert_eq!(scan.pass(" is short".into()).unwrap(), "Qr is short");
}

#[test]
fn examples_and_placeholders_are_no_alarm() {
    for text in [
        format!("AKIA{}", "IOSFODNN7EXAMPLE"),
        format!("ghp_{}", "X".repeat(36)),
        format!("glpat-{}", "my-personal-access-token"),
        format!("MKLV{}QQLLEEKKRRSSTTVV", "AKIA"),
        format!("-----BEGIN {} KEY-----\nMIIEvQIBADANBg...\n-----END", "PRIVATE"),
        token("https://a.test", "someone else"),
        token("https://B.test:8443/v1", "us"),
        token("billing", "us"),
    ] {
        assert_eq!(toward("b.test").scan_text(text.as_bytes()), Ok(()), "{text}");
    }
}

#[test]
fn a_key_may_go_only_to_its_provider() {
    let rng = &mut Rng::with_seed(1);
    let signed = format!("AWS4-HMAC-SHA256 Credential=AKIA{}/20260101/s3", letters(rng, 16));
    assert!(toward("s3.amazonaws.com").scan_text(signed.as_bytes()).is_ok());
    assert!(toward("notamazonaws.com").scan_text(signed.as_bytes()).is_err());
    let github = format!("ghp_{}", letters(rng, 36));
    assert!(toward("github.com").scan_text(github.as_bytes()).is_ok());
    assert!(toward("s3.amazonaws.com").scan_text(github.as_bytes()).is_err());
}

#[test]
fn work_and_memory_are_bounded() {
    let rng = &mut Rng::with_seed(1);
    let drawn_out = STANDARD.encode("ghp_QRSTU") + &"\n".repeat(300 << 10);
    for (coding, body, why) in [
        ("gzip", gzip(&vec![0; 2 << 20]), "expands too far"),
        ("gzip", b"this is not gzip".to_vec(), "neither plain nor gzip"),
        ("identity", drawn_out.into(), "for too long"),
    ] {
        assert!(send(rng, coding, &body).1.unwrap().to_string().contains(why), "{why}");
    }
}
