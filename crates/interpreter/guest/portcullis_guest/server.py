"""The sandbox's command. It serves the host's requests on its standard streams, and ends with them."""

import base64
import json
import os
import selectors
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import IO

from . import environment, files, keeper, wire
from .jobs import REPORT_INTERVAL, Command, Job, Kernel


def main() -> None:
    # Keeps the code from opening our pipes through /proc.
    keeper.prctl(keeper.PR_SET_DUMPABLE, 0, 0, 0, 0)
    keeper.prctl(keeper.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    environment.create()
    Server().serve()


class Server:
    """It has one thread, so it still works when the code has used up the limit on processes."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._requests = wire.LineReader(sys.stdin.fileno())
        #: By their keepers' ids.
        self._jobs: dict[int, Job] = {}
        self._kernel: Kernel | None = None
        self._lost_state = False
        self._inputs: dict[int, IO[bytes]] = defaultdict(file_in_memory)
        self._verbs: dict[str, Callable[..., None]] = {
            "hello": lambda call: wire.report(call, "done"),
            "input": self._add_input,
            "run": self._run,
            "evaluate": self._evaluate,
            "interrupt": self._interrupt,
            "put": files.put,
            "get": files.get,
            "list": files.list_folder,
        }
        self._wakeups, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._selector.register(self._wakeups, selectors.EVENT_READ, self._reap)
        self._selector.register(sys.stdin, selectors.EVENT_READ, self._read_requests)

    def serve(self) -> None:
        while True:
            busy = [job for job in self._jobs.values() if job.tick()]
            for key, _ in self._selector.select(REPORT_INTERVAL if busy else None):
                # An earlier event of this round may have closed it.
                if self._selector.get_map().get(key.fd) is key:
                    key.data()

    def _read_requests(self) -> None:
        lines = self._requests.read()
        if lines is None:
            os._exit(0)
        for line in lines:
            call, request = json.loads(line)
            try:
                self._verbs[request.pop("verb")](call, **request)
            except (OSError, ValueError, subprocess.SubprocessError) as error:
                is_missing = isinstance(error, FileNotFoundError)
                wire.report(call, {"failed": {"message": str(error), "is_missing": is_missing}})

    def _add_input(self, call: int, name: int, content: str) -> None:
        self._inputs[name].write(base64.b64decode(content))
        wire.report(call, "done")

    def _take_input(self, name: int) -> IO[bytes]:
        self._inputs[name].seek(0)
        return self._inputs.pop(name)

    def _run(self, call: int, command: list[str], program: int, stdin: int) -> None:
        with self._take_input(program) as source, self._take_input(stdin) as given:
            job = Command(self._selector, command, source, given)
        job.call = call
        self._jobs[job.keeper.pid] = job
        wire.report(call, "started")

    def _evaluate(self, call: int, code: str) -> None:
        if not self._kernel:
            self._kernel = Kernel(self._selector, self._lost_state)
            self._jobs[self._kernel.keeper.pid] = self._kernel
        self._kernel.evaluate(call, code)

    def _interrupt(self, call: int) -> None:
        for job in self._jobs.values():
            if job.call == call:
                job.interrupt()

    def _reap(self) -> None:
        os.read(self._wakeups, wire.READ_SIZE)
        for pid in list(self._jobs):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if not ended:
                continue
            job = self._jobs.pop(pid)
            keeper.kill_strays(self._jobs)
            if job is self._kernel:
                self._kernel = None
                self._lost_state = job.call is None
            job.end(keeper.exit_status(status))


def file_in_memory() -> IO[bytes]:
    return os.fdopen(os.memfd_create("input"), "w+b")
