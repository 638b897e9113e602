"""A memory cgroup for the gate, with no swap."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.gate import CannotRun

ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Cgroup:
    folder: Path
    version: int

    def launcher(self) -> list[str]:
        """Put before a command, it runs that command in the group."""
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(self.folder / "cgroup.procs")]

    def limit(self, size: int) -> None:
        if self.version == 1:
            memory, swap = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes"
        else:
            memory, swap = "memory.max", "memory.swap.max"
        (self.folder / memory).write_text(str(size))
        if (self.folder / swap).exists():
            # Version 1 limits the sum of the two.
            (self.folder / swap).write_text(str(size if self.version == 1 else 0))

    def kills(self) -> int:
        name = "memory.oom_control" if self.version == 1 else "memory.events"
        fields = dict(map(str.split, (self.folder / name).read_text().splitlines()))
        return int(fields["oom_kill"])

    def pids(self) -> list[int]:
        return [int(pid) for pid in (self.folder / "cgroup.procs").read_text().split()]


@contextmanager
def capped(mib: int) -> Iterator[Cgroup]:
    try:
        parent = parent_group()
        group = Cgroup(parent.folder / f"portcullis-bench-{os.getpid()}", parent.version)
        group.folder.mkdir()
    except OSError as error:
        raise CannotRun(f"cannot make a memory cgroup, which needs root: {error}") from None
    try:
        group.limit(mib << 20)
        yield group
    finally:
        group.folder.rmdir()


def parent_group() -> Cgroup:
    """Our own group, or under version 2 the nearest whose children can have a memory limit."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = {names: path.lstrip("/") for _, names, path in (it.split(":", 2) for it in lines)}
    if "memory" in own:
        return Cgroup(ROOT / "memory" / own["memory"], 1)
    path = Path(own.get("", ""))
    for folder in (path, *path.parents):
        if "memory" in (ROOT / folder / "cgroup.subtree_control").read_text().split():
            return Cgroup(ROOT / folder, 2)
    raise CannotRun("no cgroup here has the memory controller")
