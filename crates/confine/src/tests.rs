//! Both mechanisms bind one thread, so each test confines a thread of its own.

use std::io::{ErrorKind, read_to_string};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use portcullis_config::Config;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use tempfile::TempDir;

use crate::channel::{Channel, OPEN, OWN_FILE, REMOVE, SEAL};
use crate::{Secrets, broker, landlock, seccomp};

const CONFIG: &str = "policy = 'policy.toml'
    vault = { address = 'https://vault.test', token_file = 'token' }
    credentials.key = { kind = 'file', path = 'key', header = 'x-api-key' }";
const NOT_OURS: [&str; 5] =
    ["token", "key", "state/mediator/signing-key.json", "state/audit/mediator/log", "unnamed"];

fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    for name in NOT_OURS.iter().chain(&["policy.toml"]) {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "# text").unwrap();
    }
    fs::write(folder.path().join("config.toml"), CONFIG).unwrap();
    folder
}

fn load(folder: &Path) -> Config {
    Config::load(Some(&folder.join("config.toml"))).unwrap()
}

#[test]
fn the_proxy_reads_and_changes_only_its_own_files() {
    let folder = folder();
    let at = folder.path().to_owned();
    let confined = thread::spawn(move || {
        let rules = landlock::rules(&load(&at)).unwrap();
        assert!(landlock::enforce(rules).unwrap(), "this test needs a kernel with Landlock");
        for path in NOT_OURS.map(|name| at.join(name)) {
            assert_eq!(fs::read(&path).unwrap_err().kind(), ErrorKind::PermissionDenied);
            fs::write(&path, "").unwrap_err();
            fs::remove_file(&path).unwrap_err();
            fs::hard_link(&path, at.join("state/proxy/link")).unwrap_err();
        }
        fs::read(at.join("policy.toml")).unwrap();
        fs::write(at.join("policy.toml"), "").unwrap_err();
        fs::write(at.join("state/proxy/own"), "").unwrap();
    });
    confined.join().unwrap();
}

#[test]
fn a_link_that_changes_after_the_open_hides_no_secret() {
    let folder = folder();
    let secrets = Secrets::of(&load(folder.path()));
    let opened = fs::File::open(folder.path().join("state/mediator/signing-key.json")).unwrap();
    assert!(secrets.include(&folder.path().join("policy.toml"), &opened));
}

#[test]
fn a_system_folder_is_allowed_without_the_secret_in_it() {
    let folder = folder();
    let mut allowed = Vec::new();
    let state = folder.path().join("state");
    landlock::all_but(&[state.join("mediator/signing-key.json")], state.clone(), &mut allowed);
    assert_eq!(allowed, [state.join("audit")]);
}

#[test]
fn the_proxy_starts_threads_and_no_program() {
    let confined = thread::spawn(|| {
        seccomp::of_proxy().compile().unwrap().apply().unwrap();
        thread::spawn(|| ()).join().unwrap();
        Command::new("/bin/true").spawn().unwrap_err();
        assert_eq!(Command::new("/bin/false").exec().kind(), ErrorKind::Unsupported);
        let signalled = rustix::process::test_kill_process(rustix::process::getpid());
        assert_eq!(signalled, Err(rustix::io::Errno::NOSYS));
    });
    confined.join().unwrap();
}

#[test]
fn the_broker_takes_the_word_of_the_config_and_not_of_the_proxy() {
    let folder = folder();
    let at = |name: &str| folder.path().join(name);
    let (ours, theirs) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None).unwrap();
    let root = folder.path().to_owned();
    let config = at("config.toml");
    let broker = Channel(ours);
    thread::spawn(move || broker::answer(&Channel(theirs), Some(&config), || Ok(load(&root))));
    broker.tell(SEAL, Path::new("")).unwrap();

    let policy = broker.ask(OPEN, &at("policy.toml")).unwrap().unwrap();
    assert_eq!(read_to_string(policy).unwrap(), "# text");
    for path in NOT_OURS.map(at) {
        for verb in [OWN_FILE, OPEN, REMOVE] {
            assert_eq!(broker.ask(verb, &path).unwrap_err().kind(), ErrorKind::PermissionDenied);
        }
    }
    for secret in &NOT_OURS[..4] {
        fs::remove_file(at("policy.toml")).unwrap();
        fs::hard_link(at(secret), at("policy.toml")).unwrap();
        broker.ask(OPEN, &at("policy.toml")).expect_err(secret);
    }
    // A secret stays one after the config has dropped it, and named it as the policy.
    fs::write(at("config.toml"), "policy = 'key'").unwrap();
    broker.ask(OPEN, &at("key")).unwrap_err();

    let _sockets = ["admin.sock", "proxy.sock"].map(|name| UnixListener::bind(at(name)).unwrap());
    broker.ask(REMOVE, &at("admin.sock")).unwrap_err();
    broker.ask(REMOVE, &at("proxy.sock")).unwrap();
    assert!(at("admin.sock").exists() && !at("proxy.sock").exists());
}
