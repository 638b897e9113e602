"""What the kernel says that a process holds."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Memory:
    """In MiB. PSS divides a shared page among its users, so that a sum counts it once."""

    pss: float
    rss: float

    @staticmethod
    def of(pid: int) -> "Memory":
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()[1:]
        mib = {name: int(kib) / 1024 for name, kib, *_ in map(str.split, lines)}
        return Memory(pss=mib["Pss:"], rss=mib["Rss:"])
