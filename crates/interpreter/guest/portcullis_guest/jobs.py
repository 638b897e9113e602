"""The processes that the server runs for the host: commands, and the kernel behind `run_code`."""

import codecs
import contextlib
import json
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Sequence
from typing import IO

from . import environment, keeper, wire

#: Output that comes sooner after the last report waits for the next, so a loop's prints are not each one.
REPORT_INTERVAL = 0.01
#: Of what the kernel's threads print between two calls, the next call gets this much.
MAX_HELD = 1 << 20
#: Seconds after an interrupt, and the keeper's signal if the code still runs then.
ESCALATION = [
    (0, keeper.INTERRUPT),
    (1, keeper.INTERRUPT_GROUP),
    (2, keeper.INTERRUPT_GROUP),
    (4, signal.SIGKILL),
]
#: The work folder leaves the path until the kernel's own imports are done.
START_KERNEL = """
import sys
sys.path[:] = filter(None, sys.path)
from portcullis_guest.kernel import main
main()
"""


class Output:
    """One of a job's two streams."""

    def __init__(self, name: str, pipe: IO[bytes] | None, selector: selectors.BaseSelector) -> None:
        assert pipe
        self.name = name
        self.pending = ""
        self._pipe = pipe
        self._selector = selector
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        os.set_blocking(pipe.fileno(), False)
        selector.register(pipe, selectors.EVENT_READ, self.read)

    def read(self) -> None:
        """One read takes all that a pipe can hold."""
        if self._pipe.closed:
            return
        with contextlib.suppress(BlockingIOError):
            piece = os.read(self._pipe.fileno(), wire.READ_SIZE)
            self.pending += self._decoder.decode(piece)
            if not piece:
                self.close()

    def close(self) -> None:
        if not self._pipe.closed:
            self.pending += self._decoder.decode(b"", final=True)
            self._selector.unregister(self._pipe)
            self._pipe.close()


class Job:
    """A process under a keeper. Its output belongs to `call`."""

    def __init__(
        self,
        selector: selectors.BaseSelector,
        command: Sequence[str],
        stdin: IO[bytes] | int,
        descriptors: Sequence[int],
    ) -> None:
        self.call: int | None = None
        self.keeper = keeper.spawn(command, stdin, descriptors)
        self._outputs = [
            Output("stdout", self.keeper.stdout, selector),
            Output("stderr", self.keeper.stderr, selector),
        ]
        self._reported_at = 0.0
        self._has_dropped = False

    def interrupt(self) -> None:
        os.kill(self.keeper.pid, signal.SIGKILL)

    def tick(self) -> bool:
        """Does what is due, and says whether more will be soon."""
        pending = sum(len(it.pending) for it in self._outputs)
        if self.call is None:
            for output in self._outputs:
                self._has_dropped |= len(output.pending) > MAX_HELD
                output.pending = output.pending[-MAX_HELD:]
            return False
        if pending and (
            pending > MAX_HELD or time.monotonic() - self._reported_at >= REPORT_INTERVAL
        ):
            self.report_output()
            return False
        return pending > 0

    def report_output(self) -> None:
        """All that has been written until now."""
        assert self.call is not None
        for output in self._outputs:
            output.read()
            if output.pending:
                wire.report(self.call, {output.name: output.pending})
                output.pending = ""
        self._reported_at = time.monotonic()

    def end(self, status: int) -> None:
        """None of its processes is left."""
        self.keeper.returncode = status
        for output in self._outputs:
            output.read()
            output.close()
        if self.call is not None:
            self.report_output()


class Command(Job):
    """In `command`, {python} is the interpreter and {program} a descriptor that holds `program`."""

    def __init__(
        self,
        selector: selectors.BaseSelector,
        command: list[str],
        program: IO[bytes],
        stdin: IO[bytes],
    ) -> None:
        names = {"{python}": environment.PYTHON, "{program}": str(program.fileno())}
        super().__init__(selector, [names.get(it, it) for it in command], stdin, [program.fileno()])

    def end(self, status: int) -> None:
        super().end(status)
        assert self.call is not None
        wire.report(self.call, {"exited": status})


class Kernel(Job):
    """`lost_state` says that an earlier one has died since the last call."""

    def __init__(self, selector: selectors.BaseSelector, lost_state: bool) -> None:
        its_input, self._requests = os.pipe()
        replies, its_output = os.pipe()
        try:
            command = [environment.PYTHON, "-uc", START_KERNEL, str(its_input), str(its_output)]
            super().__init__(selector, command, subprocess.DEVNULL, [its_input, its_output])
        except BaseException:
            os.close(self._requests)
            os.close(replies)
            raise
        finally:
            os.close(its_input)
            os.close(its_output)
        self._selector = selector
        self._replies = wire.LineReader(replies)
        self._lost_state = lost_state
        self._signals: list[tuple[float, signal.Signals]] = []
        selector.register(replies, selectors.EVENT_READ, self._read_replies)

    def evaluate(self, call: int, code: str) -> None:
        self.call = call
        # If it has just died, its end is this call's answer.
        with contextlib.suppress(BrokenPipeError), open(self._requests, "wb", closefd=False) as to:
            to.write(wire.encode(code))

    def interrupt(self) -> None:
        now = time.monotonic()
        self._signals = [(now + delay, number) for delay, number in ESCALATION]

    def tick(self) -> bool:
        if self._signals and self._signals[0][0] <= time.monotonic():
            os.kill(self.keeper.pid, self._signals.pop(0)[1])
        return super().tick() or bool(self._signals)

    def end(self, status: int) -> None:
        super().end(status)
        self._stop_reading()
        os.close(self._replies.descriptor)
        os.close(self._requests)
        if self.call is not None:
            wire.report(self.call, {"exited": status})

    def _read_replies(self) -> None:
        lines = self._replies.read()
        if lines is None:
            self._stop_reading()
        try:
            for line in lines or []:
                self._pass_on(json.loads(line))
        except (ValueError, TypeError, RecursionError):
            # The code has written to the kernel's own pipe.
            self._stop_reading()
            Job.interrupt(self)

    def _pass_on(self, reply: dict[str, dict[str, object]]) -> None:
        if self.call is None:
            self._has_dropped = True
            return
        self.report_output()
        if "display" in reply:
            wire.report(self.call, reply)
        elif "evaluated" in reply:
            outcome = reply["evaluated"] | {"state_lost": self._lost_state}
            outcome["truncated"] = outcome.get("truncated") or self._has_dropped
            wire.report(self.call, {"evaluated": outcome})
            self._has_dropped = False
            self.call = None
            self._lost_state = False
            self._signals = []

    def _stop_reading(self) -> None:
        with contextlib.suppress(KeyError):
            self._selector.unregister(self._replies.descriptor)
