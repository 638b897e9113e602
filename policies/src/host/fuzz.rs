//! A host has one spelling, and no other reader takes that spelling for another host.

use http::uri::Authority;

use crate::{Host, Target};

/// The input is a host, with or without a port.
pub(crate) fn check(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let parse = |text: &str| Target::parse(text, Some(80));
    assert_eq!(parse(&text.to_ascii_uppercase()).ok(), parse(text).ok(), "case matters");
    let Ok(target) = parse(text) else { return false };
    assert_eq!(parse(&target.to_string()).as_ref(), Ok(&target), "not a fixed point");

    let host = &target.host;
    let clean = target.host.to_string();
    let authority = target.to_string().parse::<Authority>().ok();
    let in_a_url = authority.as_ref().map(|it| (it.host(), it.port_u16()));
    assert_eq!(in_a_url, Some((&*clean, Some(target.port))), "a URL reads it otherwise");
    match host {
        Host::Ip(ip) => assert_eq!(*ip, ip.to_canonical()),
        Host::Name(_) => {
            assert!(clean.len() <= 253 && clean.split('.').all(|it| (1..64).contains(&it.len())));
            assert!(!clean.split('.').all(is_c_number), "inet_aton reads {clean} as an address");
            assert_eq!(Host::parse(&format!("{clean}.")).as_ref(), Ok(host));
            let wide: String =
                clean.bytes().filter_map(|it| char::from_u32(0xfee0 + u32::from(it))).collect();
            assert!(Host::parse(&wide).ok().is_none_or(|it| it == *host), "{wide} is another host");
        }
    }
    true
}

fn is_c_number(label: &str) -> bool {
    let (digits, radix) = label.strip_prefix("0x").map_or((label, 10), |hex| (hex, 16));
    u32::from_str_radix(digits, radix).is_ok()
}
