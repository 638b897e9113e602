//! The read-only presets, with a local repository that plays the service.

use super::*;

#[test]
fn git_clones_and_fetches_but_cannot_push() {
    for (preset, host) in
        [("github-readonly", "github.com"), ("huggingface-readonly", "huggingface.co")]
    {
        let ca = Ca::new();
        let origin = GitOrigin::start(host, Some(&ca));
        let parent = Detour::to(origin.port());
        let gate = setup(&ca, &format!("presets = ['{preset}']")).config(&parent.config()).proxy();
        let git = |args: &str| {
            let mut git = gate.client("git");
            git.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_SSL_CAINFO", gate.path("ca.pem"));
            git.args(["-c", "user.name=Test", "-c", "user.email=test@allowed.test"]);
            git.args(args.split(' ')).run()
        };
        git(&format!("clone https://{host}/owner/repo.git")).exits(0);
        assert_eq!(gate.read("home/repo/README"), "hello");
        git("-C repo fetch").exits(0);

        let before = origin.head();
        git("-C repo commit --allow-empty --message Leak").exits(0);
        assert_contains(&git("-C repo push").exits(1), &["403"]);
        assert_eq!(origin.head(), before);
        gate.event(
            json!({"reason": "request_not_allowed", "path": "/owner/repo.git/git-receive-pack"}),
        );
    }
}
