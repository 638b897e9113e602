"""Runs a command with a terminal as its standard error, and measures it."""

import errno
import fcntl
import os
import pty
import resource
import struct
import subprocess
import tempfile
import termios
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.gate import CannotRun


@dataclass(frozen=True)
class Measured:
    stdout: str
    screen: str
    seconds: float
    peak_mib: float
    # Linux starts a child's peak at its parent's, so a small program may have used less.
    peak_is_bound: bool


def measure(command: Sequence[str | Path]) -> Measured:
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 100, 0, 0))
    with tempfile.TemporaryFile("w+") as stdout, open(ours, "rb", buffering=0) as terminal:
        start = time.monotonic()
        with open(theirs, "wb") as stderr:
            env = os.environ | {"TERM": "xterm"}
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=env
            )
        drawn = bytearray()
        try:
            while chunk := terminal.read(65536):
                drawn += chunk
        except OSError as error:
            # This is how a terminal says that its other side has closed.
            if error.errno != errno.EIO:
                raise
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        printed, screen = stdout.read(), drawn.decode(errors="replace")
    if process.returncode != 0:
        said = f"{printed[:2000]}{screen[-2000:]}"
        raise CannotRun(f"{' '.join(map(str, command))} exited with {process.returncode}:\n{said}")
    own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Measured(printed, screen, seconds, usage.ru_maxrss / 1024, usage.ru_maxrss <= own)
