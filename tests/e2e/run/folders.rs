//! The host's folders in a sandbox.

use std::os::unix::fs::MetadataExt;

use super::*;

pub(super) fn work_outlasts_it_and_mounts_are_read_only(runtime: Runtime) {
    let setup = Setup::new();
    for folder in ["work", "data"] {
        fs::create_dir(setup.path(folder)).unwrap();
    }
    command("chmod").arg("777").arg(setup.path("data")).run().exits(0);
    fs::write(setup.path("data/input"), "given").unwrap();
    let script = "mkdir sub && cp /data/input sub/draft && ln sub/draft output && ! touch /data/more && cp /usr/bin/true . && ./true";
    let mut run = runtime.run(&setup);
    run.args(["--network=none", "--work=work", "--mount=data:/data"])
        .shell(script)
        .run()
        .exits(126);
    assert_eq!(setup.read("work/output"), "given");
    assert!(!setup.path("data/more").exists());
    let owner = |name| fs::metadata(setup.path(name)).unwrap().uid();
    assert_eq!((owner("work"), owner("work/output")), (0, 0));
}

/// As when a virtual environment in the project is active.
pub(super) fn no_runtime_is_taken_from_the_work_folder(runtime: Runtime) {
    let setup = Setup::new();
    let planted = setup.path("work/venv/bin");
    fs::create_dir_all(&planted).unwrap();
    for name in ["bwrap", "runsc", "podman", "docker"] {
        fs::write(planted.join(name), "#!/bin/sh\nexit 99\n").unwrap();
    }
    command("chmod").args(["-R", "755"]).arg(setup.path("")).run().exits(0);
    let mut run = runtime.run(&setup);
    run.env("PATH", format!("{}:{}", planted.display(), path_with_tools()));
    let said = run.args(["--network=none", "--work=work"]).shell("exit 7").run().exits(7);
    assert_contains(&said, &["venv/bin, which is on your PATH"]);
}

#[test]
fn a_script_that_cannot_run_comes_with_the_flag_to_add() {
    let setup = Setup::new();
    fs::create_dir(setup.path("work")).unwrap();
    command("cp").arg("/usr/bin/true").arg(setup.path("work")).run().exits(0);
    let with = |flag| Runtime::Bwrap.run(&setup).args(["--network=none", flag, "./true"]).run();
    assert_contains(&with("--scratch").exits(127), &["--work"]);
    assert_contains(&with("--work=work").exits(126), &["--profile build"]);
}

#[test]
fn a_program_may_be_named_through_a_folder_that_the_sandbox_lacks() {
    let setup = Setup::new();
    for folder in ["project", "venv/bin", "venv/include"] {
        fs::create_dir_all(setup.path(folder)).unwrap();
    }
    setup.write("venv/bin/tool", "#!/bin/sh\nexit 7\n");
    command("chmod").args(["-R", "755"]).arg(setup.path("venv")).run().exits(0);
    for runtime in [Runtime::Bwrap, Runtime::Gvisor] {
        let tool = setup.path("project/../venv/bin/tool");
        runtime.run(&setup).args(["--network=none", "--"]).arg(tool).run().exits(7);
        let root = setup.path("project").join("../".repeat(32));
        runtime
            .run(&setup)
            .args(["--network=none", "--"])
            .arg(root.join("bin/true"))
            .run()
            .exits(0);
    }
}

#[test]
fn scratch_is_on_disk_and_goes_at_the_end() {
    let setup = Setup::new();
    let script = "mkdir -p a/b && chmod 0 a && grep ' /home/agent/work ' /proc/self/mountinfo";
    let mounted = Runtime::Bwrap
        .run(&setup)
        .args(["--network=none", "--scratch"])
        .shell(script)
        .run()
        .exits(0);
    let name = mounted.split([' ', '/']).find(|it| it.starts_with("portcullis-scratch-")).unwrap();
    assert!(!std::path::Path::new("/var/tmp").join(name).exists());
}

#[test]
fn a_part_of_a_secret_folder_is_refused() {
    let setup = Setup::new();
    fs::create_dir_all(setup.path("home/.ssh")).unwrap();
    setup.write("home/.ssh/id", "made up");
    let mut run = Runtime::Bwrap.run(&setup);
    run.env("HOME", setup.path("home")).args(["--network=none", "--mount=home/.ssh/id:/id"]);
    assert_contains(&run.shell("true").run().exits(2), &["would give the sandbox"]);
}

#[test]
fn a_mount_inside_another_makes_nothing_in_the_hosts_folder() {
    let setup = Setup::new();
    for folder in ["outer/there", "inner"] {
        fs::create_dir_all(setup.path(folder)).unwrap();
    }
    setup.write("inner/file", "given");
    command("chmod")
        .args(["-R", "777", "outer", "inner"])
        .current_dir(setup.path(""))
        .run()
        .exits(0);
    let with = |outer: &str, inner: &str| {
        let mut run = Runtime::Bwrap.run(&setup);
        run.args(["--network=none", &format!("--mount=outer:{outer}")]);
        run.arg(format!("--mount=inner:{outer}/{inner}"));
        run.shell(&format!("cat {outer}/{inner}/file && ! touch {outer}/{inner}/more")).run()
    };
    for outer in ["/data", "/etc/data", "/home/agent/data", "/home/agent/work/data"] {
        assert_contains(&with(outer, "there").exits(0), &["given"]);
        assert_ne!(with(outer, "absent").code, Some(0), "{outer}");
    }
    // The work folder would have to be made in it.
    assert_ne!(with("/home/agent", "there").code, Some(0));
    let left = command("find").args(["outer", "inner"]).current_dir(setup.path("")).run();
    assert_eq!(left.exits(0), "outer\nouter/there\ninner\ninner/file\n");
}

#[test]
fn a_link_that_the_sandbox_leaves_does_not_steer_the_next_ones_mount() {
    let setup = Setup::new();
    fs::create_dir(setup.path("private")).unwrap();
    fs::create_dir(setup.path("work")).unwrap();
    let with = |flag: &str, script: &str| {
        Runtime::Bwrap.run(&setup).args(["--network=none", "--work=work", flag]).shell(script).run()
    };
    with("--mount=work/../private:/data", "ln -s ../private data").exits(0);
    for flag in [
        "--mount=work/data:/data",
        "--mount=work/data/:/data",
        "--mount=/usr/share:/home/agent/work/data/new",
    ] {
        assert_contains(&with(flag, "true").exits(2), &["follows no link"]);
    }
}

#[test]
fn a_link_that_the_sandbox_leaves_is_not_written_through() {
    let setup = Setup::new();
    setup.write("precious", "untouched");
    let script = format!("ln -s {} learned.toml", setup.path("precious").display());
    Runtime::Bwrap
        .run(&setup)
        .args(["--work=work", "--learn=work/learned.toml", "--allow=a.test"])
        .shell(&script)
        .run()
        .exits(0);
    assert_eq!(setup.read("precious"), "untouched");
    assert_contains(&setup.read("work/learned.toml"), &["a.test"]);
}

pub(super) fn a_virtual_environment_works_on_both_sides(runtime: Runtime) {
    let project = project::Project::new(runtime);
    let tool = r#"printf '#!%s/.venv/bin/python\nimport sys; print(sys.prefix)\n' "$PWD" > .venv/bin/tool; chmod +x .venv/bin/tool"#;
    project.run(&format!(
        "/usr/bin/python3 -m venv --without-pip .venv; {tool}; touch /home/agent/work/there"
    ));
    let prefix = format!("{}\n", project.path(".venv").display());
    assert_eq!(project.sh("rm there; .venv/bin/tool"), prefix);
    let inside = project
        .sandbox()
        .arg("--work=.")
        .shell(".venv/bin/tool; cp .venv/bin/tool .; ./tool")
        .run();
    inside.exits(126);
    assert_eq!(inside.stdout, prefix);
}

pub(super) fn root_works_in_a_folder_of_roots_as_any_user_would(runtime: Runtime) {
    let setup = Setup::new();
    let sh =
        |script| command("sh").args(["-ec", script]).current_dir(setup.path("")).run().exits(0);
    sh("umask 077; git init -q work; cd work; mkdir src; echo a | tee src/a > src/.env; git add src/a
        git config user.name Dev; git config user.email dev@yourcompany.test; git commit -qm first");
    let script = "echo b >> src/a; echo new > new; git add -A; git commit -qm second; chmod 777 .";
    runtime
        .run(&setup)
        .args(["--network=none", "--work=work", "--", "sh", "-ec", script])
        .run()
        .exits(0);
    assert_eq!(
        sh("cd work; git show HEAD:src/a; git status --short; find . ! -user 0; stat -c %a ."),
        "a\nb\n?? src/.env\n700\n"
    );
}
