//! The .deb, under the real dpkg, on a throwaway copy of this host.

use super::*;

const SCRIPT: &str = r#"
    mount -t tmpfs tmpfs "$0"
    for folder in etc usr var; do
        mkdir -p "$0/$folder/upper" "$0/$folder/work"
        mount -t overlay overlay -o "lowerdir=/$folder,upperdir=$0/$folder/upper,workdir=$0/$folder/work" /$folder
    done
    mount -t tmpfs -o mode=755 tmpfs /run
    # An image may leave out man pages, and indexing all of them is slow.
    rm -f /etc/dpkg/dpkg.cfg.d/*
    dpkg --no-triggers --install "$1"
    systemd-analyze verify portcullis-proxy.service portcullis-mediator.service
    grep -h ^ExecStart /lib/systemd/system/portcullis-proxy.service
    stat -c '%n is owned by %U' /var/lib/portcullis/proxy
    man --where portcullis-run
    /usr/bin/portcullis check /etc/portcullis/portcullis.toml

    echo '# mine' >> /etc/portcullis/policy.toml
    touch /var/lib/portcullis/audit/proxy/log
    dpkg --no-triggers --install "$1"
    dpkg --no-triggers --remove portcullis
    test ! -e /usr/bin/portcullis
    tail -n 1 /etc/portcullis/policy.toml
    ls /var/lib/portcullis/audit/proxy/log"#;

#[test]
#[ignore = "builds a release; tests/run runs it last"]
fn it_installs_the_units_and_keeps_the_policy_and_the_log() {
    let layers = tempfile::tempdir().unwrap();
    let deb = package(".deb");
    let mut unshare = command("unshare");
    unshare.args(["--mount", "--net", "sh", "-ec", SCRIPT]).arg(layers.path()).arg(deb);
    let said = unshare.env("PATH", path_with_tools()).start().wait_up_to(ANALYSIS_TIME).exits(0);
    assert_contains(
        &said,
        &[
            "ExecStart=/usr/bin/portcullis serve",
            "is owned by portcullis-proxy",
            "man1/portcullis-run.1.gz",
            "# mine",
        ],
    );
}
