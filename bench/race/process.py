"""A program on chosen cores, and what it and its descendants use."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bench.gate import PATIENCE_SECONDS, CannotRun
from bench.memory import Memory


@dataclass(frozen=True)
class Process:
    child: "subprocess.Popen[str]"
    output: Path

    def family(self) -> list[int]:
        parents = {}
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(FileNotFoundError, ProcessLookupError):
                parents[int(path.name)] = int(status(int(path.name))[1])
        found = [self.child.pid]
        for member in found:
            found += [pid for pid, parent in parents.items() if parent == member]
        return found

    def cpu_at_rest(self) -> float:
        """CPU seconds so far, once work that was put off, such as writing a log, is done."""
        family = self.family()
        now = sum(map(cpu_seconds, family))
        for _ in range(50):
            time.sleep(0.06)
            before, now = now, sum(map(cpu_seconds, family))
            if now - before < 0.001:
                break
        return now

    def kib(self) -> float:
        return sum(Memory.of(pid).pss for pid in self.family()) * 1024

    def wait_until(self, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.child.poll() is None and time.monotonic() < deadline:
            with suppress(ConnectionError):
                if ready():
                    return
            time.sleep(0.01)
        raise self.failure("did not get ready")

    def failure(self, what: str) -> CannotRun:
        words = self.output.read_text(errors="replace")[-2000:]
        return CannotRun(f"{self.output.stem} {what}:\n{words}")


@contextmanager
def started(
    command: Sequence[str | Path],
    cores: Sequence[int],
    output: Path,
    line: str = "",
    env: Mapping[str, str] | None = None,
) -> Iterator[Process]:
    """Gives the program `line` on its standard input, which stays open."""
    with output.open("w") as file:
        child = subprocess.Popen(
            ["taskset", "--cpu-list", ",".join(map(str, cores)), *command],
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=file,
            text=True,
            cwd=output.parent,
            env={"PATH": os.environ["PATH"], "HOME": str(output.parent), **(env or {})},
            start_new_session=True,
        )
    try:
        print(line, file=child.stdin, flush=True)
        yield Process(child, output)
    finally:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(15)
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def status(pid: int) -> list[str]:
    """The fields of /proc/PID/stat that follow the program's name."""
    return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()


def cpu_seconds(pid: int) -> float:
    """Of all its threads, ended ones too, and of the children that it has waited for."""
    clock = (~pid << 3) | 2  # as clock_getcpuclockid(3) makes it
    reaped = sum(map(int, status(pid)[13:15])) / os.sysconf("SC_CLK_TCK")
    return time.clock_gettime(clock) + reaped
