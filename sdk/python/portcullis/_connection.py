"""The `portcullis` process behind one sandbox. It checks and bounds all that comes from inside."""

import contextlib
import itertools
import json
import os
import subprocess
import tempfile
import threading
import weakref
from queue import SimpleQueue
from typing import IO, Any

from portcullis._errors import SandboxError

_PROTOCOL = 1
#: The id of the replies that answer no call: one when it is ready, and one when it has closed.
_OWN = 0
_MAX_MESSAGES = 128 << 10
#: An empty line ends the process, even if the child of a fork holds its input open.
_LAST_LINE = b"\n"

#: None means that the process has ended.
Replies = SimpleQueue[dict[str, Any] | None]


class Connection:
    """The sandbox ends with its input, and so with this process, however that ends."""

    def __init__(self, binary: str, flags: list[str]) -> None:
        self._messages = tempfile.TemporaryFile()  # noqa: SIM115 - It lasts as long as we do.
        weakref.finalize(self, self._messages.close)
        self._process = subprocess.Popen(
            [binary, "sandbox-interpreter", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._messages,
            start_new_session=True,
        )
        self._router = _Router()
        self._own = self._router.open(_OWN)
        self._ids = itertools.count(_OWN + 1)
        self._unsent: SimpleQueue[bytes] = SimpleQueue()
        self._close_lock = threading.Lock()
        threading.Thread(target=self._router.read, args=[self._process.stdout], daemon=True).start()
        threading.Thread(
            target=_write, args=[self._unsent, self._process.stdin], daemon=True
        ).start()
        self._end = weakref.finalize(self, _end, self._process, self._unsent, os.getpid())
        self._final_spend: dict[str, int] | None = None

    def wait_until_ready(self) -> dict[str, Any]:
        ready = self._own.get()
        if not ready:
            self._own.put(None)
            self.close()
            if "sandbox-interpreter" in self.messages().partition("\n")[0]:
                raise SandboxError("this portcullis is older than the Python package")
            raise SandboxError(self.messages() or "the sandbox did not start")
        if ready["done"]["protocol"] != _PROTOCOL:
            raise SandboxError("portcullis and the Python package are of different releases")
        return dict(ready["done"])

    def begin(self, verb: str, arguments: dict[str, object]) -> tuple[int, Replies]:
        number = next(self._ids)
        line = _encode({"id": number, "verb": verb, **arguments})
        replies = self._router.open(number)
        self._unsent.put(line)
        return number, replies

    def control(self, number: int, verb: str, **arguments: object) -> None:
        """Says something about an open call."""
        self._unsent.put(_encode({"id": number, "verb": verb, **arguments}))

    def messages(self) -> str:
        return os.pread(self._messages.fileno(), _MAX_MESSAGES, 0).decode(errors="replace").strip()

    def final_spend(self) -> dict[str, int] | None:
        """None until it has been closed."""
        return self._final_spend

    def close(self) -> None:
        # A second caller waits until the first has finished.
        with self._close_lock:
            if not self._end.alive:
                return
            is_owner = self._end()
            while is_owner and (last := self._own.get()):
                self._final_spend = last.get("closed")


class _Router:
    """Hands each reply to its call. Its thread must not keep the connection alive."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: dict[int, Replies] = {}
        self._has_ended = False

    def open(self, number: int) -> Replies:
        replies: Replies = SimpleQueue()
        with self._lock:
            if self._has_ended:
                replies.put(None)
            else:
                self._calls[number] = replies
        return replies

    def read(self, lines: IO[bytes]) -> None:
        try:
            for line in lines:
                reply = json.loads(line)
                number = reply.pop("id")
                with self._lock:
                    self._calls[number].put(reply)
                    if number != _OWN and reply.keys() & {"done", "failed"}:
                        del self._calls[number]
        except json.JSONDecodeError:
            # It was killed half-way through a line.
            pass
        finally:
            lines.close()
            with self._lock:
                self._has_ended = True
                for replies in self._calls.values():
                    replies.put(None)


def _encode(request: dict[str, object]) -> bytes:
    """Here, a lone surrogate is the caller's error. In the process it would end the sandbox."""
    text = json.dumps(request, default=os.fspath, ensure_ascii=False, allow_nan=False)
    return text.encode() + b"\n"


def _write(unsent: SimpleQueue[bytes], pipe: IO[bytes]) -> None:
    """In a thread, where no Ctrl-C can cut a line in two. If the process ends, the router tells each call."""
    with contextlib.suppress(BrokenPipeError), pipe:
        while (line := unsent.get()) != _LAST_LINE:
            pipe.write(line)
            pipe.flush()
        pipe.write(_LAST_LINE)


def _end(process: "subprocess.Popen[bytes]", unsent: SimpleQueue[bytes], owner: int) -> bool:
    """A child of a fork leaves its parent's sandbox alone."""
    if os.getpid() != owner:
        return False
    unsent.put(_LAST_LINE)
    process.wait()
    return True
