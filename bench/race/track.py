"""What every row shares: the programs, the cores, the origins and their certificate."""

import itertools
import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bench.gate import CannotRun
from bench.race.isolation import isolate
from bench.race.process import Process, started
from bench.race.rules import MODEL_HOST

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
TOOLS = Path(os.environ.get("PORTCULLIS_BENCH_TOOLS") or CACHE / "portcullis-bench")
ORIGINS = {"echo": 2001, "bulk": 2002, "http": 2003, "https": 2004, "model": 443}


@dataclass(frozen=True)
class Track:
    folder: Path
    binary: Path
    load: Path
    load_core: int
    proxy_core: int
    api_key: str = field(default_factory=lambda: secrets.token_hex(24))
    ports: Iterator[int] = field(default_factory=lambda: itertools.count(3000))

    def place(self, name: str) -> tuple[Path, int]:
        """A new folder and a free port."""
        port = next(self.ports)
        folder = self.folder / f"{name}-{port}"
        folder.mkdir()
        return folder, port

    def play(self, role: str, terms: Mapping[str, object]) -> AbstractContextManager[Process]:
        """Starts bench/load in one of its roles."""
        core = self.proxy_core if role == "floor" else self.load_core
        line = json.dumps({role: terms}, default=str)
        return started([self.load], [core], self.folder / f"{role}.out", line)


@contextmanager
def prepared(binary: Path, load: Path) -> Iterator[Track]:
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise CannotRun("the race needs two cores")
    with tempfile.TemporaryDirectory(prefix="race-") as name:
        folder = Path(name)
        # Started by root, squid becomes another user.
        folder.chmod(0o755)
        isolate(folder)
        # Copies, so that a build meanwhile changes nothing, and no other process shares the pages.
        ours = Path(shutil.copy(binary, folder / "portcullis"))
        track = Track(folder, ours, Path(shutil.copy(load, folder)), cores[0], cores[-1])
        certify(folder, "ca")
        names = [f"subjectAltName=DNS:*.origin.test,DNS:{MODEL_HOST}", "basicConstraints=CA:FALSE"]
        signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", names[0], "-addext", names[1]]
        certify(folder, "origin", *signed)
        keys = {"certificate": "origin.pem", "private_key": "origin.key", "api_key": track.api_key}
        with track.play("origins", {**ORIGINS, **keys}) as origins:
            origins.wait_until(lambda: listens(ORIGINS["https"]))
            yield track


def certify(folder: Path, name: str, *options: str) -> None:
    """Writes NAME.pem and NAME.key. Without options, it is a CA."""
    command = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    files = ["-subj", f"/CN={name}", "-out", f"{name}.pem", "-keyout", f"{name}.key"]
    subprocess.run(
        [*command.split(), *files, *options], cwd=folder, check=True, capture_output=True
    )


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def installed(path: str) -> Path:
    if not (TOOLS / path).exists():
        raise CannotRun(f"there is no {TOOLS / path}; run bench/install, or choose --peers")
    return TOOLS / path


def build_load() -> Path:
    """Quick to build. Most of the hot code is generic, and so is optimised with our own crate."""
    profile = ['lto="off"', "opt-level=1", "package.portcullis-load.opt-level=3"]
    build = "cargo build --release --locked --package portcullis-load"
    options = [
        f"--target-dir={TOOLS}/target",
        *(f"--config=profile.release.{it}" for it in profile),
    ]
    subprocess.run([*build.split(), *options], cwd=Path(__file__).parents[2], check=True)
    return TOOLS / "target/release/portcullis-load"
