"""A running sandbox."""

import base64
import os
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from portcullis import _programs
from portcullis._errors import SandboxError
from portcullis._launcher import Launcher

#: What a call may take beyond its timeout, before the whole sandbox is ended.
_GRACE_PERIOD = 30
#: The proxy tells the mediator of a refusal just after it has answered.
_REFUSAL_DELAY = 0.03
_MAX_FILE = 64 << 20


@dataclass(frozen=True)
class Refusal:
    """`what` is `host:port` or a credential's name, and `reason` is as in the audit log."""

    what: str
    reason: str
    count: int


@dataclass(frozen=True)
class Result:
    """`refused` comes from the gate. The sandbox reports the rest, which is untrusted."""

    stdout: str
    stderr: str
    #: 124 after a timeout, and 128 + N after signal N.
    exit_status: int
    refused: tuple[Refusal, ...]
    timed_out: bool = False
    #: Each stream keeps its first 8 MiB.
    truncated: bool = False


class Sandbox:
    """Files last between calls, and processes do not. Calls run one at a time."""

    def __init__(self, launcher: Launcher, runtime: str, node: str, wasm: set[str]) -> None:
        #: The one in use: gvisor, bwrap, podman or docker.
        self.runtime = runtime
        self._launcher = launcher
        self._node = node
        self._wasm = wasm
        self._call_lock = threading.Lock()
        self._refused: Counter[tuple[str, str]] = Counter()

    def run_python(self, code: str, *, timeout: float = 30, stdin: str | bytes = b"") -> Result:
        command = ["{python}", "-uc", _programs.PYTHON, "{program}"]
        return self._run(command, code, stdin, timeout)

    def run(
        self, command: Sequence[str], *, timeout: float = 30, stdin: str | bytes = b""
    ) -> Result:
        if isinstance(command, str) or not command:
            raise TypeError("a command is a list of words, like ['ls', '-l']")
        return self._run(list(command), b"", stdin, timeout)

    def run_wasm(
        self,
        module: bytes | os.PathLike[str] | str,
        args: Sequence[str] = (),
        *,
        timeout: float = 30,
        stdin: str | bytes = b"",
    ) -> Result:
        """Runs a WASI module, given as its bytes or as a file on the host, in wasmtime."""
        if "wasmtime" not in self._wasm:
            raise SandboxError("run_wasm needs the package wasmtime on the host")
        program = module if isinstance(module, bytes) else Path(module).read_bytes()
        command = ["{python}", "-Ic", _programs.WASMTIME, "{program}", *args]
        return self._run(command, program, stdin, timeout)

    def run_pyodide(self, code: str, *, timeout: float = 60) -> Result:
        """Runs Python in Pyodide, which has no files of the sandbox's and no sockets."""
        if "pyodide" not in self._wasm:
            raise SandboxError("run_pyodide needs pyodide= to name the folder of the npm package")
        return self._run([self._node, "-e", _programs.PYODIDE, "{program}"], code, b"", timeout)

    def put_file(self, path: str | os.PathLike[str], content: str | bytes) -> None:
        """A relative path starts at the work folder."""
        if len(content) > _MAX_FILE:
            raise ValueError(f"a file can have at most {_MAX_FILE >> 20} MiB")
        with self._call_lock:
            self._launcher.call("put", _GRACE_PERIOD, path=path, content=_encoded(content))

    def get_file(self, path: str | os.PathLike[str]) -> bytes:
        with self._call_lock:
            return _decoded(self._launcher.call("get", _GRACE_PERIOD, path=path), "content")

    def close(self) -> None:
        """Returns once every process has died, the session has ended and the files have gone."""
        self._launcher.close()

    def _run(
        self, command: list[str], program: str | bytes, stdin: str | bytes, timeout: float
    ) -> Result:
        inputs = {"program": _encoded(program), "stdin": _encoded(stdin)}
        with self._call_lock:
            was_running = "limits_hit" not in self._launcher.session()
            try:
                answer = self._launcher.call(
                    "run", timeout + _GRACE_PERIOD, command=command, timeout=timeout, **inputs
                )
            except SandboxError:
                report = self._launcher.session()
                if not (was_running and report.get("limits_hit")):
                    raise
                # A limit took the whole sandbox with it. That is this code's result.
                stderr = self._launcher.stderr_tail()
                timed_out = "timeout" in report["limits_hit"]
                return Result("", stderr, report["exit_status"], self._newly_refused(), timed_out)
            time.sleep(_REFUSAL_DELAY)
            status = answer.get("exit_status")
            return Result(
                _decoded(answer, "stdout").decode(errors="replace"),
                _decoded(answer, "stderr").decode(errors="replace"),
                status if isinstance(status, int) else 1,
                self._newly_refused(),
                bool(answer.get("timed_out")),
                bool(answer.get("truncated")),
            )

    def _newly_refused(self) -> tuple[Refusal, ...]:
        session = self._launcher.session()
        counts: Counter[tuple[str, str]] = Counter()
        for it in reversed(session.get("refused_hosts", [])):
            target = f"{it['host']}:{it['port']}" if it["port"] else it["host"]
            counts[target, it["reason"]] += it["count"]
        for it in reversed(session.get("refused_credentials", [])):
            counts[it["credential"], it["reason"]] += it["count"]
        new = counts - self._refused
        self._refused = counts
        return tuple(Refusal(*key, count) for key, count in new.items())


def _encoded(data: str | bytes) -> str:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


def _decoded(answer: dict[str, Any], name: str) -> bytes:
    try:
        return base64.b64decode(answer[name])
    except (KeyError, TypeError, ValueError) as cause:
        raise SandboxError("the sandbox answered with nonsense") from cause
