"""HTTP/2 frames (RFC 9113). A library would not let either end misbehave."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RST_STREAM, SETTINGS, PING, WINDOW_UPDATE, UNKNOWN = 0, 1, 3, 4, 6, 8, 0xBB
ACK, END_STREAM, END_HEADERS = 1, 1, 4
MAX_STREAMS, INITIAL_WINDOW = 3, 4
DEFAULT_WINDOW, MAX_FRAME = 65535, 16384


@dataclass(frozen=True)
class Frame:
    kind: int
    flags: int = 0
    stream: int = 0
    payload: bytes = b""

    def __bytes__(self) -> bytes:
        size = len(self.payload).to_bytes(3, "big")
        return size + struct.pack("!BBI", self.kind, self.flags, self.stream) + self.payload


def setting(name: int, value: int) -> bytes:
    return bytes(Frame(SETTINGS, payload=struct.pack("!HI", name, value)))


def grant(stream: int, size: int) -> bytes:
    return bytes(Frame(WINDOW_UPDATE, 0, stream, size.to_bytes(4, "big")))


def take_frames(buffer: bytearray) -> Iterator[Frame]:
    """Removes each whole frame from the buffer."""
    while len(buffer) >= (end := 9 + int.from_bytes(buffer[:3], "big")):
        kind, flags, stream = struct.unpack("!BBI", buffer[3:9])
        frame = Frame(kind, flags, stream, bytes(buffer[9:end]))
        del buffer[:end]
        yield frame


class Windows:
    """What the other end lets us send."""

    def __init__(self) -> None:
        self.connection = DEFAULT_WINDOW
        self.initial = DEFAULT_WINDOW
        self.max_streams = 100
        # For each open stream, what was granted less what was sent.
        self.streams: dict[int, int] = {}

    def note(self, frame: Frame) -> bytes:
        """Gives the reply that the frame calls for."""
        if frame.kind == WINDOW_UPDATE:
            size = int.from_bytes(frame.payload, "big")
            if frame.stream == 0:
                self.connection += size
            elif frame.stream in self.streams:
                self.streams[frame.stream] += size
        elif frame.kind == RST_STREAM:
            self.streams.pop(frame.stream, None)
        elif frame.kind == SETTINGS and not frame.flags & ACK:
            values = dict(struct.iter_unpack("!HI", frame.payload))
            self.initial = values.get(INITIAL_WINDOW, self.initial)
            self.max_streams = values.get(MAX_STREAMS, self.max_streams)
            return bytes(Frame(SETTINGS, ACK))
        elif frame.kind == PING and not frame.flags & ACK:
            return bytes(Frame(PING, ACK, 0, frame.payload))
        return b""

    def data(self, stream: int, most: int) -> bytes:
        """A DATA frame as large as the windows allow, or nothing."""
        if stream not in self.streams:
            return b""
        size = min(most, self.connection, self.initial + self.streams[stream])
        if size <= 0:
            return b""
        self.connection -= size
        self.streams[stream] -= size
        return bytes(Frame(DATA, 0, stream, b"x" * size))
