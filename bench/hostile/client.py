"""The hostile session's connections. Each counts what became of it."""

import asyncio
import socket
import ssl
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from bench.hostile import frames
from bench.hostile.frames import Frame
from bench.hostile.site import HOSTILE_ADDRESS, LOOPBACK, ORIGIN, Port, Session


class Refused(Exception):
    """The gate answered a CONNECT with an error."""


def request(method: str, target: str, host: str, *headers: str) -> bytes:
    return "\r\n".join([f"{method} {target} HTTP/1.1", f"Host: {host}", *headers, "", ""]).encode()


def trusting_all(protocol: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.set_alpn_protocols([protocol])
    return context


CONTEXTS = {protocol: trusting_all(protocol) for protocol in ("http/1.1", "h2")}


@dataclass
class Stream:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    counts: Counter[str]

    async def send(self, data: bytes) -> None:
        self.writer.write(data)
        await self.writer.drain()
        self.counts["bytes"] += len(data)
        # `drain` returns at once while there is room, and the other loads need their turns.
        await asyncio.sleep(0)

    async def fill(self) -> None:
        """Sends until the gate has taken nothing for a second."""
        with suppress(asyncio.TimeoutError):
            while True:
                await asyncio.wait_for(self.send(b"x" * 65536), 1)
        self.counts["stalled"] += 1

    async def status(self) -> str:
        head = await self.reader.readuntil(b"\r\n\r\n")
        status = head[9:12].decode()
        self.counts[status] += 1
        return status


@dataclass
class Client:
    session: Session
    counts: Counter[str] = field(default_factory=Counter)

    @asynccontextmanager
    async def dial(self, where: Path | int) -> AsyncIterator[socket.socket]:
        """To a unix socket, or to a port of the gate."""
        with socket.socket(socket.AF_UNIX if isinstance(where, Path) else socket.AF_INET) as raw:
            raw.setblocking(False)
            if isinstance(where, Path):
                # This never waits: it fails if the backlog is full.
                raw.connect(str(where))
            else:
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
                raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 256)
                raw.bind((HOSTILE_ADDRESS, 0))
                await asyncio.get_running_loop().sock_connect(raw, (LOOPBACK, where))
            self.counts["connections"] += 1
            yield raw

    @asynccontextmanager
    async def tunnel(self, host: str, port: int) -> AsyncIterator[socket.socket]:
        loop = asyncio.get_running_loop()
        async with self.dial(self.session.proxy) as raw:
            await loop.sock_sendall(raw, request("CONNECT", f"{host}:{port}", f"{host}:{port}"))
            status = (await loop.sock_recv(raw, 4096))[9:12].decode()
            if not status:
                raise ConnectionResetError
            if status != "200":
                self.counts[status] += 1
                raise Refused
            self.counts["tunnels"] += 1
            yield raw

    @asynccontextmanager
    async def stream(self, raw: socket.socket, tls: str = "") -> AsyncIterator[Stream]:
        """`tls` is the protocol to offer. It ends by hanging up, with no goodbye."""
        reader, writer = await asyncio.open_connection(
            sock=raw.dup(), ssl=CONTEXTS.get(tls), server_hostname=ORIGIN if tls else None
        )
        try:
            yield Stream(reader, writer, self.counts)
        finally:
            writer.transport.abort()

    @asynccontextmanager
    async def plain(self, where: Path) -> AsyncIterator[Stream]:
        async with self.dial(where) as raw, self.stream(raw) as stream:
            yield stream

    @asynccontextmanager
    async def intercepted(self, port: Port, protocol: str = "http/1.1") -> AsyncIterator[Stream]:
        async with self.tunnel(ORIGIN, port) as raw, self.stream(raw, protocol) as stream:
            yield stream


class Http2:
    """A client that keeps to the proxy's windows, and grants none of its own."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.windows = frames.Windows()
        self.buffer = bytearray()

    async def open_streams(self, method: str, port: Port) -> None:
        """As many as the proxy allows, up to 100."""
        await self.stream.send(frames.PREFACE + frames.setting(frames.INITIAL_WINDOW, 0))
        await self.receive()
        fields = {
            ":method": method,
            ":scheme": "https",
            ":authority": f"{ORIGIN}:{port:d}",
            ":path": "/",
        }
        block = b""
        for name, value in fields.items():
            block += b"\0%c%b%c%b" % (len(name), name.encode(), len(value), value.encode())
        flags = frames.END_HEADERS | (frames.END_STREAM if method == "GET" else 0)
        streams = range(1, 2 * min(100, self.windows.max_streams), 2)
        self.windows.streams = dict.fromkeys(streams, 0)
        heads = [bytes(Frame(frames.HEADERS, flags, stream, block)) for stream in streams]
        await self.stream.send(b"".join(heads))
        self.stream.counts["streams"] += len(streams)

    async def fill(self, next_frames: Callable[[frames.Windows], bytes]) -> None:
        """Sends until no window has opened for a second."""
        with suppress(asyncio.TimeoutError):
            while True:
                if data := next_frames(self.windows):
                    await self.stream.send(data)
                else:
                    await asyncio.wait_for(self.receive(), 1)
        self.stream.counts["stalled"] += 1

    async def hold(self) -> None:
        while self.windows.streams:
            await self.receive()

    async def receive(self) -> None:
        data = await self.stream.reader.read(65536)
        if not data:
            raise ConnectionResetError
        self.buffer += data
        for frame in frames.take_frames(self.buffer):
            if reply := self.windows.note(frame):
                self.stream.writer.write(reply)
            if frame.kind in (frames.HEADERS, frames.DATA) and frame.flags & frames.END_STREAM:
                self.windows.streams.pop(frame.stream, None)
            if frame.kind == frames.HEADERS:
                self.stream.counts["answers"] += 1
            elif frame.kind == frames.RST_STREAM:
                self.stream.counts["streams reset"] += 1
