//! What a sandbox does not see of the folders that it is given.

use std::os::unix::net::UnixListener;

use super::project::{Project, USER};
use super::*;

fn token() -> String {
    format!("ghp_{}", "Ab3d".repeat(9))
}

pub(super) fn secrets_are_masked_and_never_changed_or_committed(runtime: Runtime) {
    let project = Project::repository(runtime);
    let token = token();
    project.sh(&format!(
        "mkdir -p deep/er ignored .aws; echo ignored > .gitignore; echo A=SECRET > deep/er/.env.local; git add .; git commit -qm oops
        echo B=SECRET > .env; echo SECRET > .aws/credentials; echo 'SECRET {token}' > ignored/notes; ln .env twin; echo SECRET > plans
        echo SECRET > vars; ln -s vars prod.env; echo shared > .env.example; git remote add origin https://x:{token}@git.test/app"
    ));
    let script = "grep -rl -e SECRET -e ghp_ .; echo x > .env; rm -f deep/er/.env.local; mv deep other
        cat .env.example; git remote get-url origin; echo more >> a.txt; git add -A; git commit -qam second";
    let finished =
        project.sandbox().args(["--work=.", "--hide=plans", "--", "sh", "-c", script]).run();
    assert_eq!(finished.stdout, "shared\nhttps://git.test/app\n", "{finished:?}");
    assert_contains(
        &finished.exits(0),
        &[
            "hold secrets: .aws, .env, deep/er/.env.local, ignored/notes, twin, vars;",
            "shows them to the sandbox: deep/er/.env.local\n",
        ],
    );
    assert_eq!(
        project.sh("git show --format=%s --name-only; cat .env deep/er/.env.local"),
        "second\n\n.env.example\na.txt\nprod.env\nB=SECRET\nA=SECRET\n"
    );
    assert_eq!(project.sh("git ls-files -t deep"), "H deep/er/.env.local\n");

    let shown = project
        .sandbox()
        .args(["--work=.", "--show=ignored/notes"])
        .shell("cat ignored/notes .env")
        .run();
    assert_eq!(shown.stdout, format!("SECRET {token}\n"));
}

#[test]
fn a_commit_of_a_mask_stays_behind_and_git_mv_passes_one() {
    let project = Project::repository(Runtime::Bwrap);
    project.sh("echo A=1 > src/.env; git add .; git commit -qm oops");
    project.run("git mv src/b.txt .; git commit -qm moved");
    let said = project.run("git update-index --no-skip-worktree src/.env; git commit -qam emptied");
    assert_contains(&said, &["they change src/.env"]);
    assert_eq!(
        project.sh("git log -1 --format=%s; git status --short; git show :src/.env"),
        "moved\nA=1\n"
    );
}

#[test]
fn a_mask_that_the_host_takes_off_stops_the_sandbox() {
    let project = Project::new(Runtime::Bwrap);
    project.sh("echo A=old > .env");
    let mut sandbox = project.pause("", "");
    project.sh("echo A=new > ../saved; mv ../saved .env");
    assert_contains(&sandbox.wait().exits(137), &["stopped: .env was replaced on the host"]);
    assert_eq!(project.sh("cat .env"), "A=new\n");
    assert!(!project.portcullis(&["diff"]).run().exits(0).contains("A="));
}

pub(super) fn the_hosts_sockets_are_out_of_reach(runtime: Runtime) {
    let project = Project::new(runtime);
    let listen = |name: &str| {
        let listener = UnixListener::bind(project.path(name)).unwrap();
        std::os::unix::fs::chown(project.path(name), Some(USER), Some(USER)).unwrap();
        listener.set_nonblocking(true).unwrap();
        listener
    };
    let connect =
        |name| format!("/usr/bin/python3 -c 'import socket; socket.socket(1).connect(\"{name}\")'");
    let own = "/usr/bin/python3 -c 'import socket; s = socket.socket(1); s.bind(\"/tmp/own\"); s.listen(); socket.socket(1).connect(\"/tmp/own\")'";
    let early = listen("early.sock");
    let mut sandbox =
        project.pause(&format!("{own}; {} || true", connect("early.sock")), &connect("late.sock"));
    let late = listen("late.sock");
    project.sh("touch resume");
    // Either the kernel refuses it, or the sandbox is stopped.
    assert!(matches!(sandbox.wait().code, Some(1 | 137)));
    assert!(early.accept().is_err() && late.accept().is_err());
}

/// `run` is told of neither gate, and the second has only its policy and a secret in the folder.
pub(super) fn a_gates_files_are_out_of_reach_wherever_they_lie(runtime: Runtime) {
    let project = Project::new(runtime);
    project.sh(r#"mkdir -p gate conf; printf '[[allow]]\nhost = "a.test"\n' | tee gate/policy.toml > loose.toml; touch conf/rules
        printf 'policy = "policy.toml"\nproxy.listen = ["127.0.0.1:0"]\n' > gate/gate.toml; echo SECRET > conf/login
        printf 'policy = "project/conf/rules"\nproxy.listen = ["127.0.0.1:0"]\nmediator.introspection_secret_file = "project/conf/login"\n' > ../outside.toml"#);
    let serve = |config| {
        let mut serve = project.as_user(project.setup.path("portcullis"));
        let gate = serve.args(["serve", "--config", config]).start();
        gate.said("proxy ready");
        gate
    };
    let _gates = [serve("gate/gate.toml"), serve("../outside.toml")];
    let before = project.sh("cat gate/*.toml loose.toml conf/*");
    let script = "ls -A gate/state; cat conf/login; grep -c allow gate/policy.toml
        for it in gate/*.toml loose.toml conf/rules; do echo x >> $it; rm -f $it; done; mv gate old; mv conf older; exit 0";
    let mut run = project.sandbox();
    if runtime != Runtime::Bwrap {
        // Root knows nothing of the user's gates.
        run.args(["--hide=conf"]);
    }
    let finished = run.arg("--work=.").shell(script).run();
    assert_contains(&finished.exits(0), &["gate/state"]);
    assert_eq!(finished.stdout, "1\n");
    assert_eq!(project.sh("cat gate/*.toml loose.toml conf/*"), before);
    assert_eq!(
        project.sandbox().arg("--mount=.:/data").shell("ls -A /data/gate/state").run().stdout,
        ""
    );
    for flag in
        ["--work=gate/state", "--mount=gate/state/mediator", "--mount=gate/state/admin.sock"]
    {
        assert_contains(&project.sandbox().arg(flag).shell("true").run().exits(2), &["gate's"]);
    }
}

#[test]
fn a_running_gates_secrets_stay_masked_while_its_config_does_not_name_them() {
    let project = Project::new(Runtime::Bwrap);
    project.sh(r#"echo a-plain-word > login
        printf 'proxy.listen = ["127.0.0.1:0"]\nmediator.introspection_secret_file = "login"\n' > gate.toml"#);
    let mut serve = project.as_user(project.setup.path("portcullis"));
    let gate = serve.args(["serve", "--config", "gate.toml"]).start();
    gate.said("proxy ready");
    for edit in ["echo typo = 1 >> gate.toml", r"printf '# caf\351' >> gate.toml", ": > gate.toml"]
    {
        project.sh(edit);
        let finished = project.sandbox().arg("--work=.").shell("wc -c < login").run();
        assert_eq!(finished.stdout, "0\n", "{edit}");
    }
}

#[test]
fn homes_and_logins_are_refused() {
    let project = Project::new(Runtime::Bwrap);
    project.sh("cd; mkdir -p .claude/projects .config/gh .config/autostart .vim; touch .npmrc .bashrc; echo A=1 > ../user/project/.env");
    let home = project.setup.path("home").display().to_string();
    for (flag, why) in [
        (format!("--work={home}"), "the home"),
        (format!("--mount={home}/.."), "the home"),
        (format!("--mount={home}/.claude"), "a login"),
        (format!("--work={home}/.claude/projects"), "a login"),
        (format!("--mount={home}/.npmrc"), "a login"),
        (format!("--mount={home}/.config"), ".config/gh"),
        (format!("--work={home}/.config/autostart"), "runs by itself"),
        (format!("--work={home}/.vim"), "runs by itself"),
        (format!("--mount={home}/.bashrc:/rc:rw"), "runs by itself"),
        ("--mount=/etc".into(), "/etc/shadow"),
        ("--mount=.env".into(), "--show"),
        ("--hide=missing".into(), "no such file"),
    ] {
        assert_contains(&project.sandbox().arg(flag).shell("true").run().exits(2), &[why]);
    }
}

#[test]
fn a_read_only_mount_has_its_masks_too() {
    let project = Project::repository(Runtime::Bwrap);
    project.sh(&format!(
        "echo A=SECRET > src/.env; git remote add origin https://x:{}@git.test/SECRET",
        token()
    ));
    let finished = project
        .sandbox()
        .arg("--mount=.:/data")
        .shell("grep -r SECRET /data; git -C /data log --format=%s")
        .run();
    assert_contains(&finished.exits(0), &[".git/config, src/.env"]);
    assert_eq!(finished.stdout, "first\n");
}

#[test]
fn a_policy_that_the_host_replaces_is_never_the_sandboxs_to_write() {
    let project = Project::new(Runtime::Bwrap);
    project.sh("echo \"presets = ['openai']\" > policy.toml");
    let mut sandbox = project.pause("", "");
    project.sh("sed -i s/openai/github/ policy.toml");
    assert_contains(&sandbox.wait().exits(137), &["stopped: policy.toml is a gate's"]);
    assert_eq!(project.sh("cat policy.toml"), "presets = ['openai']\n");
    project.portcullis(&["accept", "policy.toml"]).run().exits(0);
    assert_eq!(project.sh("cat policy.toml"), "presets = ['github']\n");
}

#[test]
fn nothing_that_one_run_writes_takes_a_mask_off_for_the_next() {
    let project = Project::new(Runtime::Bwrap);
    project.sh(&format!(
        "echo A=SECRET | tee .env .env~ > .env_local; echo 'SECRET {}' > notes; mkdir src; echo code > src/main",
        token()
    ));
    project.run(
        r#"printf 'policy = ".env"\nstate_dir = "src"\nproxy.listen = ["127.0.0.1:0"]\n' > one.toml
        printf 'policy = "notes"\nproxy.listen = ["127.0.0.1:0"]\n' > two.toml"#,
    );
    let finished = project.sandbox().arg("--work=.").shell("grep -r SECRET .; cat src/main").run();
    assert_eq!(finished.stdout, "code\n", "{finished:?}");
}

#[test]
fn a_masked_file_that_is_also_guarded_loses_no_edit_and_is_copied_nowhere() {
    let project = Project::new(Runtime::Bwrap);
    project.sh("echo export API_KEY=old-4Tq8Zm1x9Lw2 > .envrc");
    let mut sandbox = project.pause("", "");
    project.sh("sed -i s/old/SECRET/ .envrc");
    sandbox.wait().exits(137);
    assert_eq!(project.sh("grep -rh SECRET . ~"), "export API_KEY=SECRET-4Tq8Zm1x9Lw2\n");
    assert_eq!(project.sandbox().arg("--work=.").shell("grep -r SECRET .").run().stdout, "");
}
