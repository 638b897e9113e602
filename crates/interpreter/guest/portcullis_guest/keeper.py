"""Keeps track of every process that a command starts, daemons included.

Each command runs under a keeper, which adopts its orphans and ends when it does. The server then adopts
what is left. So whatever is below the server, and below no keeper, is a stray to kill.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
from collections.abc import Collection, Sequence
from typing import IO, NoReturn

PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36
#: A keeper passes this on as SIGINT to its command alone, and the next to the command's whole group.
INTERRUPT = signal.SIGINT
INTERRUPT_GROUP = signal.SIGUSR1

prctl = ctypes.CDLL(None).prctl


def spawn(
    command: Sequence[str], stdin: IO[bytes] | int, descriptors: Sequence[int]
) -> "subprocess.Popen[bytes]":
    """Returns the keeper, whose status will be the command's."""
    return subprocess.Popen(
        command,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        pass_fds=descriptors,
        start_new_session=True,
        preexec_fn=split,  # noqa: PLW1509 - The server has one thread.
    )


def split() -> None:
    """Between fork and exec. Only the new child returns, and becomes the command."""
    signal.set_wakeup_fd(-1)
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if command := os.fork():
        keep(command)
    os.setsid()


def keep(command: int) -> NoReturn:
    def interrupt(number: int, _: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(-command if number == INTERRUPT_GROUP else command, signal.SIGINT)

    signal.signal(INTERRUPT, interrupt)
    signal.signal(INTERRUPT_GROUP, interrupt)
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            os.close(int(name))
    while True:
        pid, status = os.wait()
        if pid == command:
            os._exit(exit_status(status))


def exit_status(wait_status: int) -> int:
    """As a shell reports it."""
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else 128 - code


def kill_strays(keepers: Collection[int]) -> None:
    """Returns once there are none. It kills whole groups, which no fork can outrun."""
    while True:
        children = children_by_parent()
        adopted = [it for it in children.get(os.getpid(), []) if it[0] not in keepers]
        if not adopted:
            return
        strays = list(adopted)
        for pid, group in strays:
            strays.extend(children.pop(pid, []))
            for target in (-group, pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(target, signal.SIGKILL)
        for pid, _ in adopted:
            os.waitpid(pid, 0)


def children_by_parent() -> dict[int, list[tuple[int, int]]]:
    """The id and the process group of each."""
    children: dict[int, list[tuple[int, int]]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as stat:
            _, parent, group = stat.read().rpartition(b")")[2].split()[:3]
            children.setdefault(int(parent), []).append((int(name), int(group)))
    return children
