//! The sandbox runtimes, each ready to run the host's programs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, mpsc};

use super::tools::installed;
use super::{Run, Setup, command, wait_until};

/// Only the links of a merged /usr, into which tests mount the host's. No image has to be pulled.
const HOLLOW: &str = "localhost/portcullis-hollow";
/// A static BusyBox and no C library.
pub const BUSYBOX: &str = "localhost/portcullis-busybox";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Runtime {
    Bwrap,
    Gvisor,
    Podman,
    Docker,
}

impl Runtime {
    /// `portcullis run` on this runtime, in the folder of `setup` and with its config.
    pub fn run(self, setup: &Setup) -> Command {
        let mut run = self.launcher(setup);
        if matches!(self, Self::Podman | Self::Docker) {
            run.args(["--image", HOLLOW, "--mount", "/usr", "--mount", "/etc/alternatives"]);
        }
        run
    }

    pub fn run_image(self, setup: &Setup, image: &str) -> Command {
        let mut run = self.launcher(setup);
        if self == Self::Gvisor {
            run.envs([PODMAN.clone()]);
        }
        run.args(["--image", image]);
        run
    }

    fn launcher(self, setup: &Setup) -> Command {
        assert!(rustix::process::geteuid().is_root(), "the tests of the runtimes need root");
        let mut run = setup.portcullis(&["run", "--runtime", &format!("{self:?}").to_lowercase()]);
        run.env("PATH", path_with_tools());
        match self {
            Self::Podman => run.envs([PODMAN.clone()]),
            Self::Docker => run.env("DOCKER_HOST", &*DOCKER),
            Self::Bwrap | Self::Gvisor => &mut run,
        };
        run
    }
}

/// The system's folders come first, so that `python3` is the one that a sandbox sees.
pub fn path_with_tools() -> String {
    let tools = installed();
    let own = std::env::var("PATH").unwrap();
    format!(
        "/usr/sbin:/usr/bin:{0}/bin:{0}/debian/usr/bin:{0}/debian/usr/sbin:{own}",
        tools.display()
    )
}

/// The variable that gives podman a store of the tests' own.
static PODMAN: LazyLock<(&str, PathBuf)> = LazyLock::new(|| {
    let store = installed().join("podman");
    let settings = installed().join("podman.conf");
    let text = format!(
        "[storage]\ndriver = 'vfs'\ngraphroot = {store:?}\nrunroot = '/run/portcullis-tests-podman'\n"
    );
    fs::write(&settings, text).unwrap();
    let variable = ("CONTAINERS_STORAGE_CONF", settings);
    import_images(|| {
        let mut podman = command("podman");
        podman.envs([variable.clone()]);
        podman
    });
    variable
});

/// An engine with no network and its data in memory. Its thread, and so it, lasts as long as the tests.
static DOCKER: LazyLock<String> = LazyLock::new(|| {
    let folder = "/run/portcullis-tests-docker";
    let (started, has_started) = mpsc::sync_channel(1);
    let host = format!("unix://{folder}-{}.sock", std::process::id());
    let script = format!(
        "mkdir -p {folder}; mount -t tmpfs tmpfs {folder}; ip link set lo up; echo '{{}}' > {folder}/daemon.json
         exec dockerd --host {host} --config-file {folder}/daemon.json --data-root {folder}/data --exec-root {folder}/exec \
         --pidfile {folder}/pid --storage-driver vfs --bridge none --iptables=false --exec-opt native.cgroupdriver=cgroupfs"
    );
    std::thread::spawn(move || {
        let dockerd = command("unshare")
            .args(["--net", "--mount", "sh", "-ec", &script])
            .env("PATH", path_with_tools())
            .start();
        started.send(dockerd.said("API listen on")).unwrap();
        loop {
            std::thread::park();
        }
    });
    has_started.recv().expect("dockerd did not start: run tests/run");
    let docker = || {
        let mut docker = command("env");
        docker.env("PATH", path_with_tools()).env("DOCKER_HOST", &host).arg("docker");
        docker
    };
    wait_until("dockerd", || docker().arg("version").run().code == Some(0));
    import_images(docker);
    host
});

fn import_images(engine: impl Fn() -> Command) {
    let import = |name: &str, change: &str, fill: &dyn Fn(&Path)| {
        if engine().args(["image", "inspect", name]).run().code == Some(0) {
            return;
        }
        let folder = tempfile::tempdir().unwrap();
        let (root, archive) = (folder.path().join("root"), folder.path().join("root.tar"));
        fs::create_dir_all(root.join("etc")).unwrap();
        fill(&root);
        command("tar").arg("-cf").arg(&archive).arg("-C").arg(&root).arg(".").run().exits(0);
        engine().args(["import", "--change", change]).arg(&archive).arg(name).run().exits(0);
    };
    import(HOLLOW, "VOLUME /declared", &|root| {
        for name in ["bin", "sbin", "lib", "lib64"] {
            symlink(format!("usr/{name}"), root.join(name)).unwrap();
        }
    });
    import(BUSYBOX, "ENV PATH=/own", &|root| {
        for (folder, name) in [("bin", "sh"), ("own", "wget")] {
            fs::create_dir(root.join(folder)).unwrap();
            fs::copy(installed().join("debian/bin/busybox"), root.join(folder).join(name)).unwrap();
        }
    });
}

/// Docker's client, for the tests' own engine.
pub fn docker() -> Command {
    let mut docker = command("env");
    docker.env("PATH", path_with_tools()).env("DOCKER_HOST", &*DOCKER).arg("docker");
    docker
}
