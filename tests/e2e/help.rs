//! Completions in a real bash, and man pages in a real man.

use crate::harness::*;

/// What bash offers for the last word of `line`.
fn offered(line: &str) -> Vec<String> {
    let script = r#"
        compopt() { :; }
        source <("$0" completions bash)
        complete -p portcullis | grep -q -- '-F _portcullis ' || exit
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _portcullis portcullis "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        printf '%s\n' "${COMPREPLY[@]}""#;
    let asked = command("bash").args(["-c", script, PORTCULLIS]).args(line.split(' ')).run();
    asked.exits(0).split_whitespace().map(str::to_owned).collect()
}

#[test]
fn bash_completes_subcommands_flags_and_values_but_nothing_hidden() {
    assert_eq!(offered("portcullis chec"), ["check", "checklist"]);
    assert_eq!(offered("portcullis log ver"), ["verify"]);
    assert_eq!(offered("portcullis explain --con"), ["--config"]);
    assert_eq!(offered("portcullis run --runtime gv"), ["gvisor"]);
    assert!(offered("portcullis run --preset ").is_empty());
    assert_eq!(offered("portcullis s"), ["serve", "session", "schema"]);
    assert!(offered("portcullis proxy ").iter().all(|it| it.starts_with("-")));
}

#[test]
fn bash_offers_files_only_to_flags_that_take_a_path() {
    for line in ["log tail --session ", "session create --ttl ", "vault-setup --key-type "] {
        assert!(offered(&format!("portcullis {line}")).is_empty(), "{line}");
    }
    for line in ["token a --csr ", "run --mount "] {
        assert!(offered(&format!("portcullis {line}")).contains(&"Cargo.toml".into()), "{line}");
    }
}

#[test]
fn man_shows_a_page_for_every_subcommand_without_a_warning() {
    let setup = Setup::new();
    setup.portcullis(&["man", "man/man1"]).run().exits(0);
    let page = |name: &str| {
        let mut man = command("man");
        man.env("MANPATH", setup.path("man")).env("MANWIDTH", "200").env("LC_ALL", "C.UTF-8");
        let shown = man.args(["--warnings", name]).run();
        assert_eq!((shown.code, shown.stderr.as_str()), (Some(0), ""), "{name}");
        shown.stdout
    };

    assert_contains(&page("portcullis"), &["portcullis-serve(1)", "Exit status"]);
    assert_contains(&page("portcullis-log-verify"), &["--json", "--config"]);
    for subcommand in offered("portcullis ") {
        if !subcommand.starts_with('-') && subcommand != "help" {
            assert_contains(&page(&format!("portcullis-{subcommand}")), &["SYNOPSIS"]);
        }
    }
    assert!(!setup.path("man/man1/portcullis-sandbox-init.1").exists());
}

#[test]
fn man_names_the_folder_that_it_cannot_write() {
    let said = Setup::new().portcullis(&["man", "policy.toml/man1"]).run().exits(2);
    assert_contains(&said, &["cannot write the man pages to policy.toml/man1"]);
}
