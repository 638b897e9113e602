//! Package managers, each with one local index and no settings of the machine's.

use std::fs;

use super::*;

fn write(gate: &Gate, name: &str, content: impl AsRef<[u8]>) {
    let file = gate.home().join(name);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, content).unwrap();
}

fn tarball(gate: &Gate, folder: &str) -> Vec<u8> {
    gate.client("tar").args(["-czf", "archive", folder]).run().exits(0);
    fs::read(gate.home().join("archive")).unwrap()
}

fn sha256(gate: &Gate, content: &[u8]) -> String {
    write(gate, "hashed", content);
    gate.client("sha256sum").arg("hashed").run().exits(0)[..64].to_owned()
}

#[test]
fn pip_installs_a_wheel() {
    let ca = Ca::new();
    let index = FileOrigin::start(ALLOWED, Some(&ca));
    let gate = Setup::new().policy(&index.rule()).proxy();
    let wheel = "greeting-1.0-py3-none-any.whl";
    let info = "greeting-1.0.dist-info";
    write(&gate, "greeting.py", "print('hello')");
    for (name, content) in [
        ("METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n"),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("RECORD", ""),
    ] {
        write(&gate, &format!("{info}/{name}"), content);
    }
    gate.client("python").args(["-m", "zipfile", "-c", wheel, "greeting.py", info]).run().exits(0);
    index.put(&format!("/{wheel}"), fs::read(gate.home().join(wheel)).unwrap());
    index.put("/simple/greeting/", format!("<!DOCTYPE html><a href='/{wheel}'>{wheel}</a>"));
    let install = |url: &str| {
        let mut pip = gate.client("pip");
        pip.env("PIP_CONFIG_FILE", "/dev/null").env("PIP_CERT", ca.file());
        pip.args(["install", "--disable-pip-version-check", "--retries=0", "--target=site"]);
        pip.args(["--index-url", url, "greeting"]).run()
    };

    install(&denied(&index.url("/simple/"))).exits(1);
    assert!(index.requests().is_empty());
    install(&index.url("/simple/")).exits(0);
    assert_eq!(gate.read("home/site/greeting.py"), "print('hello')");
    assert_audited(&gate, index.port());
}

#[test]
fn npm_installs_a_scoped_package() {
    with_and_without_tls(|ca| {
        let registry = FileOrigin::start(ALLOWED, ca);
        let gate = Setup::new().policy(&registry.rule()).proxy();
        let name = "@company/greeting";
        let mut version = json!({"name": name, "version": "1.0.0"});
        write(&gate, "package.json", "{}");
        write(&gate, "package/package.json", version.to_string());
        write(&gate, "package/index.js", "// hello");
        registry.put("/greeting.tgz", tarball(&gate, "package"));
        version["dist"] = json!({"tarball": registry.url("/greeting.tgz")});
        let listing = json!({"name": name, "versions": {"1.0.0": version}});
        registry.put("/@company%2fgreeting", listing.to_string());
        let install = |url: &str| {
            let mut npm = gate.client("npm");
            npm.envs(ca.map(|ca| ("NODE_EXTRA_CA_CERTS", ca.file())));
            npm.args(["install", "--no-audit", "--no-fund", "--no-update-notifier"]);
            npm.args(["--globalconfig=/dev/null", "--fetch-retries=0", "--registry", url]);
            npm.arg(name).run()
        };

        assert_contains(&install(&denied(&registry.url("/"))).exits(1), &["403"]);
        assert!(registry.requests().is_empty());
        install(&registry.url("/")).exits(0);
        assert_eq!(gate.read("home/node_modules/@company/greeting/index.js"), "// hello");
        assert_audited(&gate, registry.port());
    });
}

#[test]
fn apt_downloads_packages_in_a_pipeline() {
    let mirror = FileOrigin::start(ALLOWED, None);
    let gate = Setup::new().policy(&mirror.rule()).proxy();
    let names = ["one", "two", "three", "four", "five", "six"];
    let content = |name: &str| name.repeat(50_000);
    let entries = names.map(|name| {
        let size = content(name).len();
        let hash = sha256(&gate, content(name).as_bytes());
        mirror.put(&format!("/debian/{name}.deb"), content(name));
        format!(
            "Package: {name}\nVersion: 1\nArchitecture: all\nFilename: debian/{name}.deb\n\
             Size: {size}\nSHA256: {hash}\n\n"
        )
    });
    mirror.put("/debian/Packages", entries.concat());
    for folder in ["etc/apt/apt.conf.d", "var/lib/apt/lists/partial", "var/cache/apt/archives"] {
        fs::create_dir_all(gate.home().join(folder)).unwrap();
    }
    let config = format!(
        r#"Dir "{home}/"; Dir::State::status "/dev/null"; APT::Sandbox::User "root";
           Acquire {{ Retries "0"; Languages "none"; EnableSrvRecords "false"; }};
           Debug::Acquire::http "true";"#,
        home = gate.home().display()
    );
    write(&gate, "apt.conf", config);
    let apt = |url: &str, args: &[&str]| {
        write(&gate, "etc/apt/sources.list", format!("deb [trusted=yes] {url} debian/\n"));
        gate.client("apt-get").env("APT_CONFIG", gate.home().join("apt.conf")).args(args).run()
    };
    let url = mirror.url("/");

    assert_contains(&apt(&denied(&url), &["update"]).exits(100), &["403  Forbidden"]);
    assert!(mirror.requests().is_empty());
    apt(&url, &["update"]).exits(0);
    let log = apt(&url, &[&["download"], &names[..]].concat()).exits(0);
    for name in names {
        assert!(gate.read(&format!("home/{name}_1_all.deb")) == content(name), "{name} differs");
    }
    let pipelined = log.split("Answer for:").any(|between| between.matches("GET http").count() > 1);
    assert!(pipelined, "apt waited for each answer:\n{log}");
    assert_audited(&gate, mirror.port());
}

#[test]
fn cargo_fetches_from_a_sparse_registry() {
    let ca = Ca::new();
    let registry = FileOrigin::start(ALLOWED, Some(&ca));
    let gate = Setup::new().policy(&registry.rule()).proxy();
    write(&gate, "greeting-1.0.0/Cargo.toml", "package = { name = 'greeting', version = '1.0.0' }");
    write(&gate, "greeting-1.0.0/src/lib.rs", "// hello");
    let archive = tarball(&gate, "greeting-1.0.0");
    let hash = sha256(&gate, &archive);
    let entry =
        json!({"name": "greeting", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hash});
    registry.put("/config.json", json!({"dl": registry.url("/crates")}).to_string());
    registry.put("/gr/ee/greeting", entry.to_string());
    registry.put("/crates/greeting/1.0.0/download", archive);
    let manifest = "package = { name = 'app', version = '1.0.0' }
                    dependencies.greeting = { version = '1', registry = 'company' }";
    write(&gate, "Cargo.toml", manifest);
    write(&gate, "src/lib.rs", "");
    let fetch = |url: &str| {
        let mut cargo = gate.client(env!("CARGO"));
        // rustup's own rustc would look for a toolchain in the empty home.
        cargo.env("RUSTC", PathBuf::from(env!("CARGO")).with_file_name("rustc"));
        cargo.env("CARGO_HTTP_CAINFO", ca.file()).env("CARGO_NET_RETRY", "0");
        cargo.env("CARGO_REGISTRIES_COMPANY_INDEX", format!("sparse+{url}")).arg("fetch").run()
    };

    assert_contains(&fetch(&denied(&registry.url("/"))).exits(101), &["403"]);
    assert!(registry.requests().is_empty());
    assert_contains(&fetch(&registry.url("/")).exits(0), &["Downloaded greeting v1.0.0"]);
    assert_audited(&gate, registry.port());
}
