//! Real coding agents under `run --agent`, against a stand-in for their APIs. `tests/agents` adds the three
//! that CI leaves out.

mod github;
mod laptop;
mod profiles;
mod terminal;
mod tmux;

use std::fs;
use std::process::Command;
use std::time::Duration;

use crate::harness::*;
use laptop::KEY;
pub use laptop::Laptop;

const PROMPT: &str = "run: sh job.sh EOC";

fn agent(laptop: &Laptop, name: &str, arguments: &[&str]) -> Command {
    let mut run = laptop.portcullis(&["run", "--agent", name, "--work", ".", "--"]);
    run.args(arguments);
    run
}

/// It edits a file, installs a package, runs the tests and commits, with no alert and no secret inside.
#[track_caller]
fn does_the_job(laptop: &Laptop, run: &mut Command, carrier: &str) {
    let said = run.start().wait_up_to(Duration::from_secs(180)).exits(0);
    assert_contains(&said, &["all-done"]);
    assert_eq!(
        laptop.sh("git log -1 --format=%s a.txt; tail -n 1 a.txt"),
        "By the agent\nedited by the agent\n"
    );
    let seen = String::from_utf8_lossy(&fs::read(laptop.path("home/shop/seen-inside")).unwrap())
        .into_owned();
    assert!(seen.contains("portcullis-placeholder") && !seen.contains(KEY));
    assert_eq!(laptop.sh(&format!("grep -rl {KEY} ~/.local/state || true")), "");
    assert!(laptop.requests().iter().any(|it| it["key"] == format!("{carrier}{KEY}")));
    assert_eq!(laptop.alerts(), [] as [Value; 0], "{said}");
}

fn log_in(laptop: &Laptop, file: &str, login: Value) {
    laptop.sh(&format!("mkdir -p $(dirname ~/{file}); echo '{login}' > ~/{file}"));
}

#[test]
fn claude_does_the_job_with_a_key() {
    let laptop = Laptop::new();
    does_the_job(
        &laptop,
        agent(&laptop, "claude", &["-p", PROMPT]).env("ANTHROPIC_API_KEY", KEY),
        "x-api-key: ",
    );
}

#[test]
fn claude_does_the_job_with_the_hosts_subscription() {
    let laptop = Laptop::new();
    let login =
        json!({ "claudeAiOauth": { "accessToken": KEY, "expiresAt": 4_102_444_800_000u64 } });
    log_in(&laptop, ".claude/.credentials.json", login);
    does_the_job(&laptop, &mut agent(&laptop, "claude", &["-p", PROMPT]), "authorization: Bearer ");
}

#[test]
fn codex_does_the_job_with_a_key() {
    let laptop = Laptop::new();
    let mut run = agent(&laptop, "codex", &["exec", PROMPT]);
    does_the_job(&laptop, run.env("OPENAI_API_KEY", KEY), "authorization: Bearer ");
}

#[test]
fn codex_does_the_job_with_the_hosts_chatgpt_login() {
    let laptop = Laptop::new();
    let tokens = json!({ "access_token": KEY, "refresh_token": KEY, "account_id": "made-up" });
    log_in(&laptop, ".codex/auth.json", json!({ "OPENAI_API_KEY": null, "tokens": tokens }));
    does_the_job(
        &laptop,
        &mut agent(&laptop, "codex", &["exec", PROMPT]),
        "authorization: Bearer ",
    );
}

#[test]
fn a_budget_stops_an_agent_and_the_summary_shows_what_it_spent() {
    let laptop = Laptop::new();
    for (name, variable, start) in
        [("claude", "ANTHROPIC_API_KEY", "-p"), ("codex", "OPENAI_API_KEY", "exec")]
    {
        let run = |budget| {
            let mut run = laptop.portcullis(&[
                "run", "--agent", name, "--work", ".", "--budget", budget, "--", start, "hello",
            ]);
            let done = run.env(variable, KEY).start().wait_up_to(Duration::from_secs(180));
            done.stdout + &done.stderr
        };
        assert_contains(&run("1M"), &["The stand-in is listening", "portcullis: spent "]);
        assert_contains(&run("100"), &["are left of the budget of 100", "budget_exceeded"]);
    }
}

#[cfg(feature = "all-agents")]
mod others {
    use super::*;

    #[test]
    fn gemini_does_the_job_with_a_key() {
        let laptop = Laptop::new();
        let mut run = agent(&laptop, "gemini", &["-p", PROMPT]);
        does_the_job(&laptop, run.env("GEMINI_API_KEY", KEY), "x-goog-api-key: ");
    }

    #[test]
    fn gemini_does_the_job_with_the_hosts_google_login() {
        let laptop = Laptop::new();
        log_in(
            &laptop,
            ".gemini/oauth_creds.json",
            json!({ "access_token": KEY, "expiry_date": 4_102_444_800_000u64 }),
        );
        does_the_job(
            &laptop,
            &mut agent(&laptop, "gemini", &["-p", PROMPT]),
            "authorization: Bearer ",
        );
    }

    #[test]
    fn opencode_does_the_job_with_the_hosts_login() {
        let laptop = Laptop::new();
        log_in(
            &laptop,
            ".local/share/opencode/auth.json",
            json!({ "anthropic": { "type": "api", "key": KEY } }),
        );
        does_the_job(&laptop, &mut agent(&laptop, "opencode", &["run", PROMPT]), "x-api-key: ");
    }

    /// As pipx installs it. aider has no shell tool, so the job is its test command.
    #[test]
    fn aider_does_the_job_with_a_key() {
        let laptop = Laptop::new();
        let venv = laptop.path("home/.local/share/pipx/venvs/aider");
        laptop.sh(&format!(
            r#"/usr/bin/python3 -m venv --without-pip {0}; mkdir ~/.local/bin; ln -s {0}/bin/aider ~/.local/bin
            printf '#!{0}/bin/python\nimport sys, aider.main\nsys.exit(aider.main.main())\n' > {0}/bin/aider; chmod +x {0}/bin/aider"#,
            venv.display()
        ));
        let library = installed().join("agents/aider/lib");
        laptop.as_root("mount").arg("--bind").arg(library).arg(venv.join("lib")).run().exits(0);
        let arguments =
            ["--yes-always", "--auto-test", "--test-cmd=sh job.sh", "--message", PROMPT];
        does_the_job(
            &laptop,
            agent(&laptop, "aider", &arguments).env("ANTHROPIC_API_KEY", KEY),
            "x-api-key: ",
        );
        assert_eq!(laptop.sh("git show HEAD:notes.txt"), "from the model\n");
    }
}
