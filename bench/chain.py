"""Writes a hash-chained log in segments, as docs/audit-log.md describes it."""

import hashlib
import json
from pathlib import Path

SEGMENT_BYTES = 64 << 20


class Chain:
    def __init__(self, audit: Path, name: str) -> None:
        """`name` is SERVICE/LOG, such as proxy/evidence."""
        self.name = name
        self.records = 0
        self.bytes = 0
        self._hash = "0" * 32
        self._stem = audit / name
        self._stem.parent.mkdir(parents=True, exist_ok=True)
        self._file = Path(f"{self._stem}-{0:020}.jsonl").open("wb")  # noqa: SIM115
        self._start = 0

    def append(self, event: dict[str, object]) -> int:
        """Returns the length of the line."""
        if self.bytes - self._start >= SEGMENT_BYTES:
            self.close()
            self._start = self.bytes
            self._file = Path(f"{self._stem}-{self.bytes:020}.jsonl").open("wb")  # noqa: SIM115
        self.records += 1
        fields = json.dumps(event, separators=(",", ":"))[:-1]
        covered = f'{fields},"chain":"{self.records}:{self._hash}:'.encode()
        self._hash = hashlib.sha256(covered).hexdigest()[:32]
        length = self._file.write(covered + self._hash.encode() + b'"}\n')
        self.bytes += length
        return length

    def head(self) -> str:
        return f"{self.name}:{self.records}:{self._hash}"

    def close(self) -> None:
        self._file.close()
