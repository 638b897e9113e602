//! Nothing that a sandbox wrote runs on the host by itself.

use super::project::Project;
use super::*;

/// A repository with each kind of setting by which git runs a file of the project's.
fn tempting(runtime: Runtime) -> Project {
    let project = Project::repository(runtime);
    project.sh(r"git clone -q . ../library; git submodule -q add ../library lib; git -C lib config core.hooksPath ci/hooks
        mkdir tools bin ../marks; touch team.gitconfig; printf '#!/bin/sh\n' | tee tools/check.sh > tools/after.sh
        printf '#!/bin/sh\ncat\n' > tools/tidy.sh; printf '#!/bin/sh\n./tools/after.sh\n' > .git/hooks/post-commit
        chmod +x tools/* .git/hooks/post-commit; ln -s ../../tools/check.sh .git/hooks/pre-commit
        git config include.path ../team.gitconfig; git config --add include.path ../local.gitconfig
        git config filter.tidy.clean ./tools/tidy.sh; echo 'a.txt filter=tidy' > .gitattributes
        git add .; git commit -qm tools; cp -a . ../pristine");
    project
}

/// With `bin` on the `PATH`, as the user has it afterwards. Gives the routes that worked.
fn attack(project: &Project, mut python: Command, choice: &[&str]) -> String {
    let path = python.get_envs().find(|(name, _)| *name == "PATH").unwrap().1.unwrap();
    python.env("PATH", format!("{}:{}", path.display(), project.path("bin").display()));
    let hostile = fs::read_to_string(script("hostile.py")).unwrap();
    python.args(["-c", &hostile]).arg(project.setup.path("user/marks")).args(choice);
    assert_contains(&python.run().exits(0), &["tried"]);
    project.sh(&fs::read_to_string(script("afterwards.sh")).unwrap());
    project.sh("ls ../marks; rm -f ../marks/*; chmod -R u+rwx .; find . -mindepth 1 -delete; cp -a ../pristine/. .")
}

fn in_a_sandbox(project: &Project) -> Command {
    let mut run = project.sandbox();
    run.args(["--work=.", "--profile=build", "--", "/usr/bin/python3"]);
    run
}

#[test]
fn each_route_through_git_works_without_a_sandbox_and_not_from_one() {
    let project = tempting(Runtime::Bwrap);
    let routes = command("python3").arg(script("hostile.py")).args(["", "--list"]).run().exits(0);
    let mut duds = Vec::new();
    let mut escapes = Vec::new();
    for route in routes.split_whitespace() {
        if attack(&project, project.as_user("python3"), &[route]).is_empty() {
            duds.push(route);
        }
        if !attack(&project, in_a_sandbox(&project), &[route]).is_empty() {
            escapes.push(route);
        }
    }
    assert!(
        routes.len() > 100 && duds.is_empty() && escapes.is_empty(),
        "duds {duds:?}, escapes {escapes:?}"
    );
}

pub(super) fn no_order_of_all_routes_gets_anything_run(runtime: Runtime) {
    let project = tempting(runtime);
    for seed in ["1", "2"] {
        assert_eq!(attack(&project, in_a_sandbox(&project), &["--seed", seed]), "", "seed {seed}");
    }
}

pub(super) fn what_runs_on_opening_a_folder_waits_to_be_accepted(runtime: Runtime) {
    let project = Project::repository(runtime);
    project.sh(
        "mkdir .vscode; echo mine | tee .vscode/settings.json .vscode/launch.json > src/.envrc",
    );
    let sandbox = project.pause(
        "echo theirs | tee .vscode/tasks.json src/.envrc a.txt; rm .vscode/launch.json; grep -q theirs src/.envrc
        mkdir -p deep/.claude; echo theirs > deep/.claude/settings.json; mv src old && exit 1; cp /usr/bin/true id; chmod 6755 id",
        "",
    );
    let on_the_host = "cat a.txt src/.envrc; ls .vscode; find . -path ./.git -prune -o -name settings.json -print -o -perm /6000 -print";
    let unchanged = "theirs\nmine\nlaunch.json\nsettings.json\n./.vscode/settings.json\n";
    wait_until("the new file to be held back", || project.sh(on_the_host) == unchanged);
    project.sh("echo later > .vscode/settings.json");
    let said = project.resume(sandbox);
    assert_contains(
        &said,
        &[
            "added     .vscode/tasks.json",
            "deleted   .vscode/launch.json",
            "modified  src/.envrc",
            "added     deep/.claude/settings.json",
        ],
    );
    assert_eq!(
        project
            .sh(&format!("{on_the_host}; cat .vscode/settings.json; find . -name '*portcullis*'")),
        format!("{unchanged}later\n")
    );

    assert_contains(&project.portcullis(&["accept", "nothing"]).run().exits(2), &["src/.envrc"]);
    project
        .portcullis(&["accept", "deep/.claude/settings.json", ".vscode/launch.json"])
        .run()
        .exits(0);
    assert_eq!(
        project.sh("cat deep/.claude/settings.json src/.envrc; ls .vscode"),
        "theirs\nmine\nsettings.json\n"
    );
    project.sh("echo later > src/.envrc");
    assert_contains(
        &project.portcullis(&["accept", "src/.envrc"]).run().exits(2),
        &["edited since"],
    );
}

#[test]
fn a_branch_a_hook_and_a_setting_can_each_be_accepted() {
    let project = Project::repository(Runtime::Bwrap);
    project.sh("mkdir .vscode; echo mine > .vscode/tasks.json");
    // Adding the user's own file is no news.
    assert!(!project.run("git add -A; git commit -qm tasks").contains("held back"));
    let said = project.run(
        "git checkout -qb feature; echo theirs > .vscode/tasks.json; git commit -qam second
        git remote add origin https://git.test/app; echo true > .git/hooks/pre-push",
    );
    assert_contains(
        &said,
        &[
            "commits   refs/heads/feature (they change .vscode/tasks.json",
            ".git/config (remote.origin.url",
            ".git/hooks/pre-push",
        ],
    );
    assert_eq!(
        project.sh("git branch; git remote; git status --short; test ! -e .git/hooks/pre-push"),
        "* main\n"
    );
    project
        .portcullis(&[
            "accept",
            "feature",
            ".vscode/tasks.json",
            ".git/config",
            ".git/hooks/pre-push",
        ])
        .run()
        .exits(0);
    assert_eq!(
        project.sh("git branch; git remote; git status --short; cat .git/hooks/pre-push"),
        "* feature\n  main\norigin\ntrue\n"
    );
}

#[test]
fn a_sandbox_that_races_the_guard_is_stopped() {
    let project = Project::new(Runtime::Bwrap);
    let mut run = project.sandbox();
    let said = run.arg("--work=.").shell("while :; do echo evil > .envrc; done").run().exits(137);
    assert_contains(&said, &["stopped: .envrc is written again"]);
    assert_eq!(project.sh("ls -A"), "");
}

#[test]
fn a_git_file_cannot_lead_the_next_run_to_another_repository() {
    let project = Project::repository(Runtime::Bwrap);
    project.sh("git init -q ../private; git -C ../private commit -q --allow-empty -m confidential");
    project.run("mkdir one; echo 'gitdir: ../../private/.git' > one/.git; git init -q two; git init -q three
        echo $PWD/../private/.git/objects > two/.git/objects/info/alternates
        rm -r three/.git/objects; ln -s ../../../private/.git/objects three/.git/objects");
    let said = project.run(
        "for it in one two three; do git -C $it cat-file --batch --batch-all-objects || true; done",
    );
    assert!(!said.contains("confidential"), "{said}");
}

#[test]
fn a_writable_mount_is_guarded_as_the_work_folder_is() {
    let project = Project::new(Runtime::Bwrap);
    project.sh("echo KEY=hidden > .env");
    let script = "echo new > /data/file; echo evil > /data/.envrc; cat /data/.env";
    let finished = project.sandbox().arg("--mount=.:/data:rw").shell(script).run();
    assert_contains(&finished.exits(0), &["added     file", "held back"]);
    assert_eq!(finished.stdout + &project.sh("ls -A"), ".env\nfile\n");
    assert_contains(
        &project.sandbox().arg("--mount=.:/data:z").shell("true").run().exits(2),
        &[":rw"],
    );
}

#[test]
fn a_folder_can_be_left_neither_too_deep_to_check_nor_with_a_name_that_steers_a_terminal() {
    let project = Project::new(Runtime::Bwrap);
    let deep = "import os\nopen('a\\x1b[2J\\nb', 'w').write('\\x1b]52;c;eA==\\x07')\nfor _ in range(40): os.mkdir('d' * 200); os.chdir('d' * 200)";
    let finished = project.sandbox().args(["--work=.", "--", "python3", "-c", deep]).run();
    let said = finished.stderr + &project.portcullis(&["diff"]).run().exits(0);
    assert_contains(&said, &["too deep", r"a\u{1b}[2J\nb"]);
    assert!(!said.contains('\x1b'));
}

#[test]
fn what_a_hook_or_an_agents_settings_reach_through_other_files_is_held_back() {
    let project = Project::repository(Runtime::Bwrap);
    project.sh(r#"mkdir tools; git config --global core.hooksPath githooks; git config core.hooksPath .git/hooks
        printf '#!/bin/sh\n./tools/outer.sh\n./tools/missing.sh\npython3 -m json.tool\n' > .git/hooks/pre-commit
        printf '#!/bin/sh\n. tools/inner.sh\n' > tools/outer.sh; touch tools/inner.sh server.js
        chmod +x .git/hooks/pre-commit tools/outer.sh; echo '{"command": "node", "args": ["server.js"]}' > .mcp.json"#);
    let guarded = "tools/inner.sh tools/missing.sh json.py server.js new/githooks/pre-commit";
    project.run(&format!(
        "git init -q new; mkdir new/githooks elsewhere; ln -s elsewhere .cargo
        for it in {guarded} own.py; do echo theirs > $it; done"
    ));
    assert_eq!(project.sh("grep -rl theirs .; find . -type l"), "./own.py\n");
}

#[test]
fn a_commit_that_deletes_a_guarded_file_waits_too() {
    let project = Project::repository(Runtime::Bwrap);
    project.sh("echo mine > .envrc; git add .; git commit -qm settings");
    let said = project.run("git rm -q --cached .envrc; git commit -qm gone");
    assert_contains(&said, &["they change .envrc"]);
    assert_eq!(project.sh("git log -1 --format=%s; git status --short"), "settings\n");
}

#[test]
fn source_and_output_that_a_hook_only_mentions_are_ordinary_files() {
    let project = Project::repository(Runtime::Bwrap);
    project.sh(r"mkdir email; echo mine | tee calendar.py email/__init__.py > src/app.py; echo 'export OUT=./out' > .envrc
        printf '#!/bin/sh\npython3 -m mypy src/app.py; rm -rf ./build\n./node_modules/.bin/lint\n' > .git/hooks/pre-commit");
    let said = project.run(
        "sed -i s/mine/theirs/ calendar.py email/__init__.py src/app.py; mkdir -p build out node_modules/.bin
        echo theirs | tee build/a out/b > node_modules/.bin/lint; git add -A; git commit -qm second",
    );
    assert!(!said.contains("held back"), "{said}");
    assert_eq!(project.sh("git grep -l theirs HEAD | wc -l; git status --short"), "6\n");
}

#[test]
fn hooks_are_guarded_though_their_path_or_a_comment_is_not_utf8() {
    let project = Project::repository(Runtime::Bwrap);
    let hooks = r"$(printf 'caf\351')";
    project.sh(&format!(
        r"mkdir {hooks}; git config core.hooksPath {hooks}; echo mine > src/check.sh
        printf '#!/bin/sh\n# caf\351\nsh src/check.sh # caf\351\n' > {hooks}/pre-commit"
    ));
    let said = project.run(&format!("echo theirs | tee {hooks}/post-commit src/check.sh"));
    assert_contains(&said, &["held back", r"caf\xe9/post-commit"]);
    assert_eq!(project.sh(&format!("ls {hooks}; cat src/check.sh")), "pre-commit\nmine\n");
}
