//! Git inside a sandbox, and its work on the host afterwards.

use super::project::Project;
use super::*;

const LAST_COMMIT: &str = "git log -1 --format='%s by %an <%ae>'; git status --short --branch";

/// The README's command. Only the config that leads the vendor's name to a stand-in is not a new user's.
#[test]
fn an_ordinary_user_calls_a_model_with_an_injected_key_and_commits() {
    let ca = Ca::new();
    let origin = Origin::https("api.openai.com", &ca);
    let parent = Detour::to(origin.port());
    let project = Project::repository(Runtime::Bwrap);
    let trusted = project.setup.path("ca.pem");
    fs::write(&trusted, fs::read(ca.file()).unwrap()).unwrap();
    let config = project.setup.path("home/stand-in.toml");
    fs::write(&config, format!("proxy.upstream_ca = {trusted:?}\n{}", parent.config())).unwrap();
    let agent = r#"import os, subprocess, urllib.request
key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
call = urllib.request.Request("https://api.openai.com/v1/responses", b"{}", key)
print(urllib.request.urlopen(call).status, file=open("a.txt", "w"))
subprocess.run(["git", "commit", "-qam", "answer"], check=True)"#;
    fs::write(project.path("agent.py"), agent).unwrap();

    let mut run = project
        .portcullis(&["run", "--preset", "openai", "--work", ".", "--", "python3", "agent.py"]);
    run.env("PORTCULLIS_CONFIG", config).env("OPENAI_API_KEY", "made-up-4Tq8Zm1x").run().exits(0);
    assert_eq!(origin.requests()[0].headers()["authorization"], "Bearer made-up-4Tq8Zm1x");
    assert_eq!(project.sh("git show HEAD:a.txt"), "200\n");
    assert_eq!(
        project.sh(LAST_COMMIT),
        "answer by Dev <dev@yourcompany.test>\n## main\n?? agent.py\n"
    );
}

pub(super) fn commits_branches_and_the_index_come_home(runtime: Runtime) {
    let project = Project::repository(runtime);
    project.sh("git branch merged; git checkout -qb unmerged; git commit -q --allow-empty -m mine; git checkout -q main; git gc -q");
    project.run(
        "test -z \"$(git status --short)\"; echo stashed >> a.txt; git stash -q
        git checkout -qb feature; git mv src/b.txt c.txt; git commit -qm second; git tag -am release v1
        git branch -qD merged unmerged; echo staged > d.txt; git add d.txt; echo more >> a.txt; git gc -q",
    );
    assert_eq!(
        project.sh(LAST_COMMIT),
        "second by Dev <dev@yourcompany.test>\n## feature\n M a.txt\nA  d.txt\n"
    );
    assert_eq!(
        project.sh("git fsck --strict --no-dangling; git for-each-ref --format='%(refname:short)'; git show :d.txt stash:a.txt"),
        "feature\nmain\nunmerged\nstash\nv1\nstaged\na\nstashed\n"
    );
    assert_eq!(project.sh("find . ! -user $(id -u)"), "");
}

pub(super) fn git_works_in_a_subfolder_a_worktree_and_a_submodule(runtime: Runtime) {
    let project = Project::repository(runtime);
    project.sh("git clone -q . ../library; git submodule -q add ../library lib; git commit -qm library
        git -C lib config user.name Dev; git -C lib config user.email dev@yourcompany.test; git worktree add -q ../side");
    let commit = |folder: &str, script: &str| {
        let script = format!(
            "test -z \"$(git status --short)\"; {script}; git add -A; git commit -qm inside"
        );
        project.sandbox().args(["--work", folder, "--", "sh", "-ec", &script]).run().exits(0);
    };
    commit("src", "test ! -e ../a.txt; echo more >> b.txt");
    assert_eq!(
        project.sh("git show --format=%s --name-status; git status --short"),
        "inside\n\nM\tsrc/b.txt\n"
    );
    commit("../side", "echo more >> a.txt");
    assert_eq!(
        project.sh(&format!("cd ../side; {LAST_COMMIT}")),
        "inside by Dev <dev@yourcompany.test>\n## side\n"
    );
    commit(".", "git submodule update; echo more >> lib/a.txt; git -C lib commit -qam below");
    assert_eq!(
        project.sh(
            "git -C lib log -1 --format=%s; git status --short; git show --format= --name-only"
        ),
        "below\nlib\n"
    );
}

#[test]
fn a_repository_can_be_begun_cloned_or_given_its_first_commit() {
    let project = Project::new(Runtime::Bwrap);
    let said = project
        .run("git init -q; echo a > a.txt; git add .; git commit -qm first; git clone -q . copy");
    assert!(!said.contains("held back"), "{said}");
    assert_eq!(
        project.sh(&format!("cd copy; {LAST_COMMIT}")),
        "first by Dev <dev@yourcompany.test>\n## main...origin/main\n"
    );

    project.sh("rm -rf copy .git; git init -q --object-format=sha256");
    project.run("git add .; git commit -qm again");
    assert_eq!(project.sh(LAST_COMMIT), "again by Dev <dev@yourcompany.test>\n## main\n");
}

#[test]
fn a_submodule_that_the_sandbox_adds_works_on_the_host() {
    let project = Project::repository(Runtime::Bwrap);
    project.sh("git clone -q . ../library");
    let script =
        "git -c protocol.file.allow=always submodule -q add /library lib; git commit -qm library";
    project
        .sandbox()
        .args(["--work=.", "--mount=../library:/library"])
        .shell(script)
        .run()
        .exits(0);
    assert_eq!(project.sh("git status --short; git -C lib log --format=%s"), "first\n");
}

#[test]
fn a_merge_can_be_finished_on_the_other_side() {
    let project = Project::repository(Runtime::Bwrap);
    project.sh("git checkout -qb other; echo other > a.txt; git commit -qam other; git checkout -q main; echo main > a.txt; git commit -qam main");
    project.run("git merge -q other && exit 1; true");
    assert_eq!(project.sh("git status --short"), "UU a.txt\n");
    project.run("echo both > a.txt; git commit -qam merged");
    assert_eq!(
        project.sh("git status --short; git log -1 --format=%p | wc -w; test ! -e .git/MERGE_HEAD"),
        "2\n"
    );
}

#[test]
fn a_ref_that_moved_on_both_sides_loses_neither_commit() {
    let project = Project::repository(Runtime::Bwrap);
    let sandbox = project.pause("git commit -q --allow-empty -m theirs", "");
    project.sh("git commit -q --allow-empty -m mine");
    assert_contains(
        &project.resume(sandbox),
        &["refs/heads/main moved on the host too", "refs/portcullis/"],
    );
    assert_eq!(
        project
            .sh("git for-each-ref --format='%(subject)' refs/heads 'refs/portcullis/*/heads/main'"),
        "mine\ntheirs\n"
    );
}

#[test]
fn work_from_a_killed_run_still_comes_home() {
    let project = Project::repository(Runtime::Bwrap);
    let mut sandbox = project.pause("echo more >> a.txt; git commit -qam inside", "");
    sandbox.kill();
    assert_eq!(project.sh("git log -1 --format=%s"), "first\n");
    // As if the sandbox had written it in the keeper's last moment.
    project.sh("echo evil > .envrc");
    let said = project.portcullis(&["diff"]).run().exits(0);
    assert_contains(&said, &["was killed", "+more", "held back: added     .envrc"]);
    assert_eq!(project.sh(LAST_COMMIT), "inside by Dev <dev@yourcompany.test>\n## main\n");
}

#[test]
fn a_sandbox_that_wrecks_its_git_directory_costs_the_host_nothing() {
    let project = Project::repository(Runtime::Bwrap);
    project.sh("git branch other; git tag v1; git commit -q --allow-empty -m second; git checkout -q other");
    let state =
        "git fsck --strict; git for-each-ref; git status --short --branch; git ls-files --stage";
    let before = project.sh(state);
    for script in [
        "rm -rf .git/*",
        "head -c 999 /dev/urandom > .git/index; printf '%040d\\n' 7 > .git/refs/heads/other",
        "rm .git/packed-refs .git/index; mkfifo .git/packed-refs .git/index; chmod 0 .git/refs .git/objects .git/HEAD .git",
        "git tag -f v1 main; git update-index --assume-unchanged a.txt; git update-ref refs/replace/$(git rev-parse HEAD) main",
    ] {
        project.run(script);
        assert_eq!(project.sh(&format!("git for-each-ref --format='delete %(refname)' refs/portcullis | git update-ref --stdin; {state}")), before, "{script}");
    }
    assert_eq!(project.sh("echo more >> a.txt; git status --short"), " M a.txt\n");
}

#[test]
fn a_clone_of_the_project_is_whole_on_the_host() {
    let project = Project::repository(Runtime::Bwrap);
    project.sh("mkdir .vscode; echo mine > .vscode/tasks.json; git add .; git commit -qm tasks");
    let said = project.run("git clone -q . copy");
    assert!(!said.contains("held back"), "{said}");
    assert_eq!(project.sh("cd copy; git status --short; git log --format=%s"), "tasks\nfirst\n");
}

#[test]
fn a_worktree_that_the_host_adds_meanwhile_is_left_alone() {
    let project = Project::repository(Runtime::Bwrap);
    let sandbox = project.pause("", "");
    project.sh("git worktree add -q side");
    project.resume(sandbox);
    assert_eq!(project.sh("git -C side status --short --branch"), "## side\n");
}

#[test]
fn the_hosts_stash_is_there_and_is_not_doubled() {
    let project = Project::repository(Runtime::Bwrap);
    project.sh("echo mine >> a.txt; git stash -q");
    project.run("git stash apply -q; echo theirs >> a.txt; git stash -q");
    assert_eq!(project.sh("git stash list | wc -l; git show stash:a.txt"), "2\na\nmine\ntheirs\n");
}

#[test]
fn a_file_that_is_only_meant_to_be_added_is_not_staged_empty() {
    let project = Project::repository(Runtime::Bwrap);
    project.run("echo new > new; git add --intent-to-add new");
    assert_eq!(project.sh("git status --short"), "?? new\n");
}

#[test]
fn a_branch_whose_name_a_prompt_would_run_is_set_aside() {
    let project = Project::repository(Runtime::Bwrap);
    project.run("git checkout -qb '$(id)'; git commit -q --allow-empty -m theirs");
    assert_eq!(
        project.sh(
            "git for-each-ref --format='%(subject)'; git for-each-ref | grep -c '[$]' || git branch"
        ),
        "first\ntheirs\n0\n* main\n"
    );
}

#[test]
fn one_broken_branch_does_not_keep_the_others_from_coming_home() {
    let project = Project::repository(Runtime::Bwrap);
    project.run(
        "git commit -q --allow-empty -m sound
        printf 'tree %s\\nauthor x\\ncommitter x\\n\\nx' $(git write-tree) | git hash-object -wt commit --literally --stdin > .git/refs/heads/broken",
    );
    assert_eq!(
        project.sh("git fsck --strict; git branch --format='%(refname:short) %(subject)'"),
        "main sound\n"
    );
}
