"""Files, for the host. A relative path starts at the work folder."""

import base64
import contextlib
import itertools
import os
import stat
from pathlib import Path

from . import wire

MAX_FILE = 64 << 20
MAX_ENTRIES = 10_000
KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}


def put(call: int, path: str, content: str, appends: bool) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab" if appends else "wb", opener=without_waiting) as file:
        file.write(base64.b64decode(content))
    wire.report(call, "done")


def get(call: int, path: str) -> None:
    size = 0
    with open(path, "rb", opener=without_waiting) as file:
        while piece := file.read(wire.READ_SIZE):
            size += len(piece)
            if size > MAX_FILE:
                raise OSError(f"{path} is larger than {MAX_FILE >> 20} MiB")
            wire.report(call, {"data": base64.b64encode(piece).decode()})
    wire.report(call, "done")


def list_folder(call: int, path: str) -> None:
    with os.scandir(path) as listing:
        found = list(itertools.islice(listing, MAX_ENTRIES + 1))
    if len(found) > MAX_ENTRIES:
        raise OSError(f"{path} has more than {MAX_ENTRIES} entries")
    entries = []
    for entry in sorted(found, key=lambda it: it.name):
        with contextlib.suppress(FileNotFoundError):
            status = entry.stat(follow_symlinks=False)
            kind = KINDS.get(stat.S_IFMT(status.st_mode), "other")
            entries.append(
                {
                    "name": entry.name,
                    "kind": kind,
                    "size": status.st_size,
                    "modified": status.st_mtime,
                }
            )
    wire.report(call, {"listed": entries})


def without_waiting(path: str, flags: int) -> int:
    """The path may be a FIFO."""
    return os.open(path, flags | os.O_NONBLOCK, 0o666)
