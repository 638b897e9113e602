use std::fs;

use super::*;

#[test]
fn git_clones_and_pushes_in_chunks() {
    with_and_without_tls(|ca| {
        let origin = GitOrigin::start(ALLOWED, ca);
        let gate = Setup::new().policy(&origin.rule()).proxy();
        let git = |args: &str| {
            let mut git = gate.client("git");
            git.env("GIT_CONFIG_NOSYSTEM", "1").envs(ca.map(|ca| ("GIT_SSL_CAINFO", ca.file())));
            git.args(["-c", "user.name=Test", "-c", "user.email=test@allowed.test"]);
            git.args(args.split(' ')).run()
        };
        let url = origin.url("/repo.git");

        git(&format!("clone {url}")).exits(0);
        assert_eq!(gate.read("home/repo/README"), "hello");

        // git sends a pack in chunks once it outgrows http.postBuffer, which is 1 MiB.
        let mut noise = vec![0; 2 << 20];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        fs::write(gate.home().join("repo/noise"), noise).unwrap();
        git("-C repo add noise").exits(0);
        git("-C repo commit --message Noise").exits(0);
        let commit = git("-C repo rev-parse HEAD").exits(0);

        assert_contains(&git(&format!("-C repo push {} main", denied(&url))).exits(128), &["403"]);
        assert_ne!(origin.head(), commit);
        git("-C repo push").exits(0);
        assert_eq!(origin.head(), commit);
        assert_eq!(origin.requests().last().unwrap().headers()["transfer-encoding"], "chunked");
        assert_audited(&gate, origin.port());
    });
}
