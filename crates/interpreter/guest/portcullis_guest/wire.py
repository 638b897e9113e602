"""Lines of JSON, as they pass between the host, the server and the kernel."""

import json
import os
import sys

READ_SIZE = 1 << 20


class LineReader:
    """Splits what a descriptor gives into lines."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._partial = bytearray()

    def read(self) -> list[bytearray] | None:
        """The lines that one read completes, or None at the end."""
        piece = os.read(self.descriptor, READ_SIZE)
        if not piece:
            return None
        self._partial += piece
        if b"\n" not in piece:
            return []
        *lines, self._partial = self._partial.split(b"\n")
        return lines


def encode(message: object) -> bytes:
    """A lone surrogate, as in a file name that is not UTF-8, becomes a question mark."""
    return json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n"


def report(call: int, message: object) -> None:
    """Tells the host about one of its calls."""
    sys.stdout.buffer.write(encode([call, message]))
    sys.stdout.buffer.flush()
