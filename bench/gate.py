"""`portcullis serve` in a folder of its own, and HTTP over its unix sockets."""

import http.client
import json
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 60


class CannotRun(Exception):
    """There is no figure to report."""


@dataclass(frozen=True)
class Gate:
    folder: Path
    pid: int

    def processes(self) -> dict[str, int]:
        """The pid of `serve`, of each service that it started, and of the proxy's file broker."""
        try:
            proxy, mediator = child(self.pid, "proxy"), child(self.pid, "mediator")
            broker = child(proxy, "proxy")
        except StopIteration:
            raise CannotRun("a process of the gate is missing") from None
        return {"serve": self.pid, "mediator": mediator, "proxy": proxy, "broker": broker}


def child(parent: int, word: str) -> int:
    """The child that has this word among its arguments."""
    lists = Path(f"/proc/{parent}/task").glob("*/children")
    children = (int(pid) for file in lists for pid in file.read_text().split())
    return next(
        it for it in children if word in Path(f"/proc/{it}/cmdline").read_text().split("\0")
    )


@contextmanager
def serve(binary: Path, config: str, policy: str, launcher: Sequence[str] = ()) -> Iterator[Gate]:
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        folder = Path(name)
        (folder / "portcullis.toml").write_text(config)
        (folder / "policy.toml").write_text(policy)
        # A copy, so that no process outside the benchmark shares its pages.
        program = shutil.copy(binary, folder / "portcullis")
        log = folder / "stderr"
        with log.open("w") as stderr:
            command = [*launcher, program, "serve", "--config", folder / "portcullis.toml"]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=stderr)
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while "proxy ready" not in log.read_text():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise CannotRun(f"the gate did not start:\n{log.read_text()}")
                time.sleep(0.02)
            yield Gate(folder, process.pid)
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE_SECONDS)
            finally:
                process.kill()


def call(path: Path, target: str, body: object = None, expect: int = 200) -> Any:
    """A GET, or with a body a POST, on a new connection. JSON in, and JSON out."""
    with closing(http.client.HTTPConnection("portcullis.internal")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(PATIENCE_SECONDS)
        connection.sock.connect(str(path))
        if body is None:
            connection.request("GET", target)
        else:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", target, json.dumps(body), headers)
        response = connection.getresponse()
        answer = response.read().decode()
    if response.status != expect:
        raise CannotRun(f"{target} on {path} answered {response.status}: {answer}")
    return json.loads(answer)
