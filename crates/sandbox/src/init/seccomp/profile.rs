//! Keeps deploy/profiles/seccomp.json equal to the filter. `WRITE_PROFILE=1` makes the test write it.

use std::collections::BTreeSet;
use std::{env, fs};

use seccompiler::TargetArch;
use serde_json::{Value, json};

use super::{ALLOWED, SystemCalls};

const ENOSYS: u32 = SystemCalls::ENOSYS;
const TYPING: [u64; 2] = SystemCalls::TYPING;
const DWORD: u64 = 0xffff_ffff;

#[test]
fn the_profile_for_containers_is_the_sandboxs_filter() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/profiles/seccomp.json");
    if env::var_os("WRITE_PROFILE").is_some() {
        fs::write(path, profile()).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == profile(), "run again with WRITE_PROFILE=1");
}

#[test]
fn masks_refuse_only_the_values_given_whatever_the_upper_half_holds() {
    let masks = none_of(&TYPING);
    let neighbours = (0..32).flat_map(|bit| TYPING.map(|request| request ^ (1 << bit)));
    for value in (0..0x1_0000).chain(neighbours) {
        for sent in [value, value | (1 << 32)] {
            let passes = masks.iter().any(|&(mask, wanted)| sent & mask == wanted);
            assert_eq!(passes, !TYPING.contains(&value), "{sent:#x}");
        }
    }
}

/// In Docker's format. A runtime skips the names that its architecture lacks. Docker 20.10 ignores
/// `defaultErrnoRet`, and libc starts no thread unless clone3 fails with ENOSYS, so that is said twice.
fn profile() -> String {
    let mut names = BTreeSet::new();
    let mut rules = Vec::new();
    for call in ALLOWED.rules(TargetArch::x86_64) {
        let Some(conditions) = call["args"].as_array() else {
            names.insert(format!("      {}", call["syscall"]));
            continue;
        };
        for args in translate(conditions) {
            let rule =
                json!({ "names": [call["syscall"]], "action": "SCMP_ACT_ALLOW", "args": args });
            rules.push(format!("    {rule}"));
        }
    }
    let names = Vec::from_iter(names).join(",\n");
    let rules = rules.join(",\n");
    format!(
        r#"{{
  "defaultAction": "SCMP_ACT_ERRNO",
  "defaultErrnoRet": {ENOSYS},
  "syscalls": [
    {{"action":"SCMP_ACT_ALLOW","names":[
{names}
    ]}},
{rules},
    {{"names":["clone3"],"action":"SCMP_ACT_ERRNO","errnoRet":{ENOSYS}}}
  ]
}}
"#
    )
}

/// The arguments of each rule that it takes to say the same. libseccomp compares all 64 bits where
/// the kernel reads 32, and cannot compare one argument twice, so every condition becomes a mask.
fn translate(conditions: &[Value]) -> Vec<Vec<Value>> {
    let value = |condition: &Value| condition["val"].as_u64().unwrap();
    let masked = |index: &Value, mask: u64, wanted: u64| json!({ "index": index, "op": "SCMP_CMP_MASKED_EQ", "value": mask, "valueTwo": wanted });
    let index = &conditions[0]["index"];
    if conditions.iter().all(|condition| condition["op"] == "ne" && condition["index"] == *index) {
        let masks = none_of(&Vec::from_iter(conditions.iter().map(value)));
        return masks.into_iter().map(|(mask, wanted)| vec![masked(index, mask, wanted)]).collect();
    }
    let equal = |condition: &Value| {
        let op = &condition["op"];
        let mask = if op == "eq" { DWORD } else { op["masked_eq"].as_u64().unwrap() };
        masked(&condition["index"], mask, value(condition))
    };
    vec![conditions.iter().map(equal).collect()]
}

/// Masks and values that match every number but these: the shortest prefixes that none of them has.
fn none_of(refused: &[u64]) -> BTreeSet<(u64, u64)> {
    (0..32)
        .flat_map(|bit| {
            let mask = (DWORD << bit) & DWORD;
            refused.iter().map(move |value| (mask, (value ^ (1 << bit)) & mask))
        })
        .filter(|&(mask, wanted)| refused.iter().all(|value| value & mask != wanted))
        .collect()
}
