"""One `portcullis run`, and the lines that pass between us and the guest in it."""

import contextlib
import json
import os
import select
import subprocess
import tempfile
import threading
import time
import weakref
from pathlib import Path
from typing import Any

from portcullis import _http
from portcullis._errors import SandboxError

#: The largest file, in base64, and a little more.
_MAX_ANSWER = 96 << 20
_MAX_STDERR = 16 << 10


class Launcher:
    """The sandbox ends with its input, and so with this process, however that ends."""

    def __init__(self, binary: str, flags: list[str], python: str) -> None:
        folder = tempfile.TemporaryDirectory(prefix="portcullis-sdk-")
        self._report = Path(folder.name, "report.json")
        guest = Path(__file__).with_name("_guest.py").read_text()
        self._process = subprocess.Popen(
            [binary, "run", f"--report={self._report}", *flags, "--", python, "-Ic", guest],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self._final_report: dict[str, Any] = {}
        self._stderr = bytearray()
        self._stderr_reader = threading.Thread(
            target=_tail, args=(self._process, self._stderr), daemon=True
        )
        self._stderr_reader.start()
        self._close_lock = threading.Lock()
        self._end = weakref.finalize(self, _end, self._process, folder, self._final_report)

    def call(self, verb: str, call_timeout: float, **arguments: object) -> dict[str, Any]:
        """Whatever cuts a call short ends the sandbox, whose next answer could be this one's."""
        request = json.dumps([verb, arguments], default=os.fspath).encode() + b"\n"
        try:
            if not self._end.alive:
                raise ValueError("it was closed")
            answer = json.loads(self._exchange(request, time.monotonic() + call_timeout))
            if not isinstance(answer, dict):
                raise TypeError("it answered with nonsense")
        except (OSError, TypeError, ValueError, RecursionError) as cause:
            self.close()
            raise SandboxError(f"the sandbox has ended: {self.stderr_tail() or cause}") from cause
        except BaseException:
            self.close()
            raise
        if "error" in answer:
            kind = FileNotFoundError if answer.get("is_missing") else SandboxError
            raise kind(_printable(str(answer["error"])[:1000]))
        return answer

    def _exchange(self, request: bytes, deadline: float) -> bytearray:
        to_guest = self._process.stdin
        from_guest = self._process.stdout
        assert to_guest and from_guest
        os.set_blocking(to_guest.fileno(), False)
        unsent = memoryview(request)
        answer = bytearray()
        while not answer.endswith(b"\n"):
            ready = select.poll()
            ready.register(*((to_guest, select.POLLOUT) if unsent else (from_guest, select.POLLIN)))
            if time.monotonic() > deadline:
                raise TimeoutError("it stopped answering")
            if not ready.poll(1000):
                continue
            if unsent:
                unsent = unsent[to_guest.write(unsent) or 0 :]
            elif (piece := from_guest.read(1 << 20)) and len(answer) < _MAX_ANSWER:
                answer += piece
            else:
                # Its own status and error message say more than our signal would.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(15)
                raise ValueError("it gave no answer")
        return answer

    def session(self) -> dict[str, Any]:
        """What the mediator knows of it, or once it has ended, its report."""
        if not self._end.alive:
            return self._final_report
        report = json.loads(self._report.read_text())
        if not report.get("admin_socket"):
            return dict(report)
        try:
            status, session = _http.over_socket(
                report["admin_socket"], f"/v1/sessions/{report['session']}"
            )
        except OSError as cause:
            raise SandboxError(f"cannot ask the mediator what was refused: {cause}") from cause
        if status != 200:
            raise SandboxError(f"the session has ended: {session['error_description']}")
        return dict(session)

    def stderr_tail(self) -> str:
        """The end of `run`'s standard error. The sandbox can write there too."""
        return _printable(self._stderr.decode(errors="replace")).strip()

    def close(self) -> None:
        # A second caller waits until the first has finished.
        with self._close_lock:
            self._end()
            self._stderr_reader.join(5)


def _tail(process: "subprocess.Popen[bytes]", tail: bytearray) -> None:
    assert process.stderr
    with process.stderr:
        while piece := process.stderr.read(_MAX_STDERR):
            tail[:] = (tail + piece)[-_MAX_STDERR:]


def _end(
    process: "subprocess.Popen[bytes]",
    folder: "tempfile.TemporaryDirectory[str]",
    report: dict[str, Any],
) -> None:
    assert process.stdin and process.stdout
    with folder, process.stdout:
        process.stdin.close()
        try:
            process.wait(1)
        except subprocess.TimeoutExpired:
            process.terminate()
            process.wait()
        with contextlib.suppress(FileNotFoundError):
            report.update(json.loads(Path(folder.name, "report.json").read_text()))


def _printable(text: str) -> str:
    return "".join(it if it.isprintable() or it == "\n" else "?" for it in text)
