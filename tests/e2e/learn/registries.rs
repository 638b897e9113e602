//! The real package managers, each in an empty home with settings that name local mirrors.

use std::path::Path;
use std::{env, fs};

use super::*;

const PASSWORD: &str = "hunter2-secret";

/// Serves `body` at `path`, and redirects whatever lies under `/moved/` to `onward`.
pub(super) fn mirror(
    host: &str,
    ca: Option<&Ca>,
    path: &'static str,
    body: String,
    onward: String,
) -> Site {
    Site::start(host, ca, move |request| match request.uri().path() {
        asked if asked == path => answer(200, "text/html", body.clone()),
        asked if asked.starts_with("/moved/") => {
            let mut moved = answer(302, "text/plain", "");
            moved.headers_mut().insert("location", onward.parse().unwrap());
            moved
        }
        _ => answer(404, "text/plain", ""),
    })
}

/// A download host, and the store that it redirects to.
fn downloads() -> (Site, Site) {
    let store = mirror("store.test", None, "/blob", String::new(), String::new());
    let onward = store.url(&format!("/blob?signature={PASSWORD}"));
    (mirror("files.test", None, "/", String::new(), onward), store)
}

fn with_password(url: String) -> String {
    url.replace("://", &format!("://user:{PASSWORD}@"))
}

pub(super) fn host_with(file: &str, content: &str) -> Setup {
    let setup = Setup::new().config("dns.hosts = { '*.test' = ['127.0.0.1'] }");
    let file = setup.path("home").join(file);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, content).unwrap();
    setup
}

/// The proposal's text and rules. No setting of the machine's reaches the tool.
#[track_caller]
pub(super) fn learn(setup: &Setup, args: &[&str]) -> (String, Value) {
    let home = setup.path("home");
    let path = env::var_os("PATH").unwrap();
    let toolchain = Path::new(env!("CARGO")).parent().unwrap().to_owned();
    let ours = [home.join("bin"), toolchain, installed().join("venv/bin"), installed().join("bin")];
    let mut learn = setup.portcullis(&["learn", "--registries"]);
    learn.args(args).current_dir(&home).env_clear().env("HOME", &home);
    learn.env("PATH", env::join_paths(ours.into_iter().chain(env::split_paths(&path))).unwrap());
    // Only /dev/null keeps pip from the machine's own file, so its settings come as variables.
    learn.env("PIP_CONFIG_FILE", "/dev/null").env("NPM_CONFIG_GLOBALCONFIG", "/dev/null");
    let variables = fs::read_to_string(home.join("variables")).unwrap_or_default();
    learn.envs(variables.lines().filter_map(|line| line.split_once('=')));
    let finished = learn.env("APT_CONFIG", home.join("apt.conf")).run();
    assert!(!finished.exits(0).contains(PASSWORD));
    (finished.stdout.clone(), checked(setup, &finished.stdout)["allow"].take())
}

pub(super) fn rules(sites: &[(&str, &Site)]) -> Value {
    let rule = |&(host, site): &(&str, &Site)| json!({"host": host, "ports": [site.port()], "addresses": ["127.0.0.1"]});
    sites.iter().map(rule).collect()
}

fn got_password(site: &Site) -> bool {
    site.requests().iter().any(|request| request.headers().contains_key("authorization"))
}

#[test]
fn pip_index_links_and_redirects_are_followed_and_the_password_stays_home() {
    let ca = Ca::new();
    let (files, store) = downloads();
    let page = format!("<a href=\"{}\">pip</a>", files.url("/moved/pip.whl#sha256=0"));
    let index = mirror("index.test", Some(&ca), "/simple/pip/", page, String::new());
    let setup =
        host_with("variables", &format!("PIP_INDEX_URL={}", with_password(index.url("/simple"))));
    let setup = setup.config(&format!("proxy.upstream_ca = '{}'", ca.file().display()));
    let expected = rules(&[("files.test", &files), ("index.test", &index), ("store.test", &store)]);
    assert_eq!(learn(&setup, &["pip"]).1, expected);
    assert_eq!([&index, &files, &store].map(got_password), [true, false, false]);
}

#[test]
fn npm_tarball_hosts_are_found_and_a_registry_that_says_nothing_is_named() {
    let (files, store) = downloads();
    let listing =
        json!({"versions": {"1.0.0": {"dist": {"tarball": files.url("/moved/npm.tgz")}}}});
    let index = mirror("index.test", None, "/npm", listing.to_string(), String::new());
    let scoped = mirror("scoped.test", None, "/", String::new(), String::new());
    let npmrc = format!(
        "registry={}\n@company:registry={}\n",
        with_password(index.url("/")),
        scoped.url("/")
    );
    let (text, found) = learn(&host_with(".npmrc", &npmrc), &["npm"]);
    let expected = [
        ("files.test", &files),
        ("index.test", &index),
        ("scoped.test", &scoped),
        ("store.test", &store),
    ];
    assert_eq!(found, rules(&expected));
    assert_contains(&text, &["npm: download hosts of scoped.test", "404"]);
}

#[test]
fn cargo_source_replacement_and_config_json_are_followed() {
    let (files, store) = downloads();
    let config = json!({"dl": files.url("/moved/{crate}/{version}")}).to_string();
    let index = mirror("index.test", None, "/config.json", config, String::new());
    let settings = format!(
        "source.crates-io.replace-with = 'ours'\nsource.ours.registry = 'sparse+{}'",
        index.url("/")
    );
    let expected = rules(&[("files.test", &files), ("index.test", &index), ("store.test", &store)]);
    assert_eq!(learn(&host_with(".cargo/config.toml", &settings), &["cargo"]).1, expected);
}

#[test]
fn apt_sources_mirror_lists_and_redirects_are_followed() {
    let (files, store) = downloads();
    let listed = mirror("listed.test", None, "/", String::new(), String::new());
    let setup =
        host_with("etc/apt/mirrors", &format!("# ours\n{}\tpriority:1\n", listed.url("/debian")));
    let home = setup.path("home").display().to_string();
    let direct = with_password(files.url("/moved"));
    let sources =
        format!("deb {direct} stable main\ndeb mirror+file:{home}/etc/apt/mirrors stable main\n");
    setup.write("home/etc/apt/sources.list", sources);
    setup.write("home/apt.conf", format!(r#"Dir "{home}/"; Dir::State::status "/dev/null";"#));
    for folder in ["var/lib/apt/lists/partial", "var/cache/apt/archives"] {
        fs::create_dir_all(setup.path("home").join(folder)).unwrap();
    }
    let expected =
        rules(&[("files.test", &files), ("listed.test", &listed), ("store.test", &store)]);
    assert_eq!(learn(&setup, &["apt"]).1, expected);
}
