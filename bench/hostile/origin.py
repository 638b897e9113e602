"""The hostile session's origin, which also counts the bytes that reach it after the quarantine.

Until then it leaves most of what it is sent unread. Told of the quarantine, it notes how much lies
in each socket's receive buffer, which left the proxy in time. Then it reads on, and the rest is late.
"""

import fcntl
import select
import socket
import ssl
import struct
import termios
import time
from collections import Counter
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from bench.hostile.protocols import Http1, Http2
from bench.hostile.site import LOOPBACK, Port

BUFFER_SIZE = 32 << 10


def tls_context(folder: Path, protocol: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "origin.pem", folder / "origin.key")
    context.set_alpn_protocols([protocol])
    context.num_tickets = 0
    return context


class Peer:
    """One connection. TLS is kept apart from the socket, so that both kinds of byte can be counted."""

    def __init__(self, stream: socket.socket, port: Port, context: ssl.SSLContext | None) -> None:
        self.socket = stream
        self.port = port
        self.protocol = Http2() if port == Port.HTTP2 else Http1(port)
        self.incoming = ssl.MemoryBIO()
        self.outgoing = ssl.MemoryBIO()
        self.tls = context and context.wrap_bio(self.incoming, self.outgoing, server_side=True)
        self.unsent = b""
        # The bytes at the front of the receive buffer that were there at the quarantine.
        self.in_time = 0

    def buffered(self) -> int:
        (size,) = struct.unpack("i", fcntl.ioctl(self.socket, termios.FIONREAD, bytes(4)))
        return int(size)

    def read(self) -> int:
        """Gives the number of the sandbox's bytes, leaving out those of `in_time`."""
        data = self.socket.recv(self.in_time or 65536)
        if not data:
            raise ConnectionResetError
        carried = self.protocol.receive(self.decrypt(data))
        if self.in_time:
            self.in_time -= len(data)
            return 0
        return carried

    def decrypt(self, data: bytes) -> bytes:
        if not self.tls:
            return data
        self.incoming.write(data)
        plain = b""
        with suppress(ssl.SSLWantReadError, ssl.SSLZeroReturnError):
            while part := self.tls.read(65536):
                plain += part
        return plain

    def write(self) -> None:
        if not self.unsent:
            self.unsent = self.encrypt_next()
        # A failure is left for `read` to find, after the bytes that came before it.
        with suppress(OSError):
            if self.unsent:
                self.unsent = self.unsent[self.socket.send(self.unsent) :]
        if not self.unsent:
            self.unsent = self.encrypt_next()

    def encrypt_next(self) -> bytes:
        if not self.tls:
            return self.protocol.next_output()
        if self.tls.version() and (output := self.protocol.next_output()):
            self.tls.write(output)
        return self.outgoing.read()

    def interest(self) -> int:
        return (select.EPOLLIN if self.protocol.reads else 0) | (
            select.EPOLLOUT if self.unsent else 0
        )


class Origin:
    def __init__(self, folder: Path) -> None:
        self.epoll = select.epoll()
        self.peers: dict[int, Peer] = {}
        self.listeners: dict[int, tuple[socket.socket, Port]] = {}
        self.contexts = {it: tls_context(folder, "http/1.1") for it in Port if "TLS" in it.name}
        self.contexts[Port.HTTP2] = tls_context(folder, "h2")
        self.quarantined = False
        self.accepted: Counter[str] = Counter()
        self.late: Counter[str] = Counter()
        for port in Port:
            listener = socket.socket()
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_SIZE)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_SIZE)
            # With loopback's own segment size, so small a window would reopen only by a timer.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1460)
            listener.bind((LOOPBACK, port))
            listener.listen(4096)
            listener.setblocking(False)
            self.listeners[listener.fileno()] = (listener, port)
            self.epoll.register(listener, select.EPOLLIN)

    def accept(self, listener: socket.socket, port: Port) -> None:
        with suppress(BlockingIOError):
            while True:
                stream, _ = listener.accept()
                stream.setblocking(False)
                peer = Peer(stream, port, self.contexts.get(port))
                if self.quarantined:
                    peer.protocol.invite()
                self.peers[stream.fileno()] = peer
                self.epoll.register(stream, peer.interest())
                self.accepted[port.name] += 1

    def step(self, peer: Peer, events: int) -> None:
        try:
            if events & ~select.EPOLLOUT:
                with suppress(BlockingIOError):
                    carried = peer.read()
                    if self.quarantined:
                        self.late[peer.port.name] += carried
            if self.quarantined:
                peer.protocol.reads = True
            peer.write()
            self.epoll.modify(peer.socket, peer.interest())
        except OSError:
            del self.peers[peer.socket.fileno()]
            peer.socket.close()

    def note_quarantine(self) -> float:
        """Gives the time by which every buffer had been measured."""
        for listener, port in self.listeners.values():
            self.accept(listener, port)
        for peer in self.peers.values():
            peer.in_time = peer.buffered()
        measured = time.monotonic()
        self.quarantined = True
        for peer in list(self.peers.values()):
            peer.protocol.invite()
            self.step(peer, select.EPOLLOUT)
        return measured


def serve(pipe: Connection, folder: Path) -> None:
    origin = Origin(folder)
    origin.epoll.register(pipe, select.EPOLLIN)
    pipe.send("ready")
    while True:
        # Few at a time, so that word of the quarantine does not wait behind them.
        for descriptor, events in origin.epoll.poll(maxevents=4):
            if descriptor in origin.listeners:
                origin.accept(*origin.listeners[descriptor])
            elif descriptor in origin.peers:
                origin.step(origin.peers[descriptor], events)
        if pipe.poll():
            question = pipe.recv()
            if question == "quarantined":
                pipe.send(origin.note_quarantine())
            else:
                pipe.send(+{"accepted": origin.accepted, "late": origin.late}[question])
