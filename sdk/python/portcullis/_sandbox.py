"""A running sandbox."""

import base64
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from portcullis import _programs
from portcullis._call import Call, Callbacks, OnResult, OnText
from portcullis._connection import Connection
from portcullis._errors import SandboxError
from portcullis._process import Process, in_background
from portcullis._results import Execution, FileEntry, Result, Spend

_MAX_FILE = 64 << 20


class Sandbox:
    """Threads may share one. Code and commands in the foreground run one at a time."""

    def __init__(
        self, connection: Connection, ready: dict[str, Any], node: str, wasm: set[str]
    ) -> None:
        #: The one in use: gvisor, bwrap, podman or docker.
        self.runtime: str = ready["runtime"]
        #: As `portcullis session` and the audit log name it.
        self.session_id: str = ready["session_id"]
        self._connection = connection
        self._node = node
        self._wasm = wasm

    @property
    def messages(self) -> str:
        """What `portcullis run` has said so far. At the end, that is its summary and what it held back."""
        return self._connection.messages()

    def run_code(
        self,
        code: str,
        *,
        timeout: float | None = 30,
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
        on_result: OnResult | None = None,
    ) -> Execution:
        """Runs Python as a notebook's cell. Variables last between calls, and through a timeout."""
        callbacks = Callbacks(on_stdout, on_stderr, on_result)
        return Call(self._connection, "run_code", callbacks, timeout, code=code).execution()

    def run_python(self, code: str, *, timeout: float = 30, stdin: str | bytes = b"") -> Result:
        """Runs Python in a new process."""
        command = ["{python}", "-uc", _programs.PYTHON, "{program}"]
        return self._run(command, code, stdin, timeout)

    def run(
        self,
        command: Sequence[str],
        *,
        timeout: float | None = 30,
        stdin: str | bytes = b"",
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
    ) -> Result:
        """All that the command starts ends with it."""
        return self._run(_words(command), b"", stdin, timeout, Callbacks(on_stdout, on_stderr))

    def start(
        self,
        command: Sequence[str],
        *,
        timeout: float | None = None,
        stdin: str | bytes = b"",
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
    ) -> Process:
        """Starts a command in the background."""
        callbacks = Callbacks(on_stdout, on_stderr)
        arguments = {"command": _words(command), "stdin": _encoded(stdin)}
        return in_background(Call(self._connection, "start", callbacks, timeout, **arguments))

    def pip_install(self, *arguments: str, timeout: float | None = 300) -> Result:
        """Installs into the sandbox's own environment. A failure raises `SandboxError`."""
        return Call(self._connection, "pip_install", None, timeout, arguments=arguments).result()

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
        self._ask("put_file", path=path, content=_encoded(content))

    def get_file(self, path: str | os.PathLike[str]) -> bytes:
        return base64.b64decode(self._ask("get_file", path=path))

    def list_files(self, path: str | os.PathLike[str] = ".") -> list[FileEntry]:
        """One folder, by name. A name never has a slash, and is never `..`."""
        return [FileEntry(**it) for it in self._ask("list_files", path=path)]

    def publish(self, port: int, local_port: int = 0) -> str:
        """Where a server on that port inside is on this host, such as `127.0.0.1:41234`."""
        return str(self._ask("publish", port=f"{local_port}:{port}"))

    def allow(self, host: str, *, ttl: float | None = None) -> None:
        """Lets it reach one more host, for `ttl` seconds or to its end."""
        self._ask("allow", host=host, ttl=None if ttl is None else math.ceil(ttl))

    def quarantine(self, reason: str | None = None) -> None:
        """Cuts its connections, revokes its credentials and alerts. Its files can still be read."""
        self._ask("quarantine", reason=reason)

    def extend(self, seconds: float) -> None:
        """Sets the time that the sandbox has left."""
        self._ask("extend", seconds=math.ceil(seconds))

    def spend(self) -> Spend:
        """So far, or after the end in all."""
        return Spend(**(self._connection.final_spend() or self._ask("spend")))

    def close(self) -> None:
        """Returns once every process has died, the session has ended and the files have gone."""
        self._connection.close()

    def _ask(self, verb: str, **arguments: object) -> Any:
        return Call(self._connection, verb, None, None, **arguments).answer()

    def _run(
        self,
        command: list[str],
        program: str | bytes,
        stdin: str | bytes,
        timeout: float | None,
        callbacks: Callbacks | None = None,
    ) -> Result:
        arguments = {"command": command, "program": _encoded(program), "stdin": _encoded(stdin)}
        return Call(self._connection, "run", callbacks, timeout, **arguments).result()


def _words(command: Sequence[str]) -> list[str]:
    if isinstance(command, str) or not command:
        raise TypeError("a command is a list of words, like ['ls', '-l']")
    return list(command)


def _encoded(data: str | bytes) -> str:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()
