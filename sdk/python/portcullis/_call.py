"""One request to a sandbox, from its sending to its answer."""

import math
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from portcullis._connection import Connection
from portcullis._errors import SandboxError
from portcullis._results import Execution, ExecutionError, Result, RichResult, refusals, rich_result

_MAX_KEPT = 8 << 20
_MAX_PIECES = 1 << 17

OnText = Callable[[str], object]
OnResult = Callable[[RichResult], object]


@dataclass(frozen=True)
class Callbacks:
    on_stdout: OnText | None = None
    on_stderr: OnText | None = None
    on_result: OnResult | None = None


class Cancellation:
    """Lets another thread stop the call that is made under it, even before it has begun."""

    def __init__(self) -> None:
        self._is_cancelled = False
        self._stops: dict[str, Callable[[], object]] = {}

    def cancel(self) -> None:
        self._is_cancelled = True
        for stop in list(self._stops.values()):
            stop()

    def attach(self, what: str, stop: Callable[[], object]) -> None:
        """In place of the last with this name."""
        self._stops[what] = stop
        if self._is_cancelled:
            stop()


class Stream:
    """The latest text of one of a call's two streams. Only in the background can there be more than fits."""

    def __init__(self) -> None:
        self.has_dropped = False
        self._pieces: deque[str] = deque()
        self._length = 0

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._length += len(text)
        while self._length > _MAX_KEPT or len(self._pieces) > _MAX_PIECES:
            self._length -= len(self._pieces.popleft())
            self.has_dropped = True

    def __str__(self) -> str:
        return "".join(self._pieces)


CANCELLATION: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


class Call:
    """The callbacks run in the thread that waits."""

    def __init__(
        self,
        connection: Connection,
        verb: str,
        callbacks: Callbacks | None = None,
        timeout: float | None = None,
        **arguments: object,
    ) -> None:
        self.stdout = Stream()
        self.stderr = Stream()
        self._is_in_background = verb == "start"
        self._results: list[RichResult] = []
        self._callbacks = callbacks or Callbacks()
        self._connection = connection
        arguments["timeout"] = None if timeout is None or timeout == math.inf else float(timeout)
        self._number, self._replies = connection.begin(verb, arguments)
        if cancellation := CANCELLATION.get():
            cancellation.attach("call", self.interrupt)

    def interrupt(self) -> None:
        self._connection.control(self._number, "interrupt")

    def wait_until_started(self) -> None:
        self._wait(until="started")

    def answer(self) -> Any:
        return self._wait(until="done")

    def result(self) -> Result:
        done = self.answer()
        done["truncated"] |= self.stdout.has_dropped or self.stderr.has_dropped
        return Result(str(self.stdout), str(self.stderr), **done | {"refused": refusals(done)})

    def execution(self) -> Execution:
        done = self.answer()
        error = ExecutionError(**done["error"]) if done["error"] else None
        fields = done | {"error": error, "refused": refusals(done)}
        return Execution(str(self.stdout), str(self.stderr), tuple(self._results), **fields)

    def _wait(self, until: str) -> Any:
        """Ctrl-C, or an exception from a callback, stops the code too."""
        try:
            while reply := self._replies.get():
                [(kind, content)] = reply.items()
                if kind == until:
                    return content
                self._take(kind, content)
        except BaseException:
            self.interrupt()
            raise
        raise SandboxError("the sandbox has ended: it was closed")

    def _take(self, kind: str, content: Any) -> None:
        callback: Callable[[Any], object] | None = None
        if kind == "failed":
            raise (FileNotFoundError if content["is_missing"] else SandboxError)(content["message"])
        if kind == "stdout":
            self.stdout.add(content)
            callback = self._callbacks.on_stdout
        elif kind == "stderr":
            self.stderr.add(content)
            callback = self._callbacks.on_stderr
        elif kind == "result":
            content = rich_result(content)
            self._results.append(content)
            callback = self._callbacks.on_result
        if callback:
            callback(content)
        if self._is_in_background and isinstance(content, str):
            length = len(content.encode())
            self._connection.control(self._number, "release", stream=kind, length=length)
