"""One request to a sandbox, from its sending to its answer."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from portcullis._connection import Connection
from portcullis._errors import SandboxError
from portcullis._results import Execution, ExecutionError, Result, RichResult, refusals, rich_result

OnText = Callable[[str], object]
OnResult = Callable[[RichResult], object]


@dataclass(frozen=True)
class Callbacks:
    on_stdout: OnText | None = None
    on_stderr: OnText | None = None
    on_result: OnResult | None = None


class Cancellation:
    """Lets another thread interrupt the call that is made under it, even before it has begun."""

    def __init__(self) -> None:
        self._is_cancelled = False
        self._call: Call | None = None

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._call:
            self._call.interrupt()

    def attach(self, call: "Call") -> None:
        self._call = call
        if self._is_cancelled:
            call.interrupt()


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
        self.stdout: list[str] = []
        self.stderr: list[str] = []
        self._results: list[RichResult] = []
        self._callbacks = callbacks or Callbacks()
        self._connection = connection
        arguments["timeout"] = None if timeout is None or timeout == math.inf else float(timeout)
        self._number, self._replies = connection.begin(verb, arguments)
        if cancellation := CANCELLATION.get():
            cancellation.attach(self)

    def interrupt(self) -> None:
        self._connection.interrupt(self._number)

    def wait_until_started(self) -> None:
        self._wait(until="started")

    def answer(self) -> Any:
        return self._wait(until="done")

    def result(self) -> Result:
        done = self.answer()
        stdout = "".join(self.stdout)
        stderr = "".join(self.stderr)
        return Result(stdout, stderr, **done | {"refused": refusals(done)})

    def execution(self) -> Execution:
        done = self.answer()
        stdout = "".join(self.stdout)
        stderr = "".join(self.stderr)
        error = ExecutionError(**done["error"]) if done["error"] else None
        fields = done | {"error": error, "refused": refusals(done)}
        return Execution(stdout, stderr, tuple(self._results), **fields)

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
            self.stdout.append(content)
            callback = self._callbacks.on_stdout
        elif kind == "stderr":
            self.stderr.append(content)
            callback = self._callbacks.on_stderr
        elif kind == "result":
            content = rich_result(content)
            self._results.append(content)
            callback = self._callbacks.on_result
        if callback:
            callback(content)
