"""The honest session, and the orchestrator's own calls. Each job keeps to a timetable."""

import functools
import http.client
import itertools
import socket
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bench.hostile.site import HEALTH_PORT, JWKS_PORT, LOOPBACK, Session

HOST = "honest.origin.test"
TIMEOUT_SECONDS = 5
# Slow enough for `tokens_per_minute`.
PERIOD_SECONDS = 0.125
FAILURES = (OSError, http.client.HTTPException)


@dataclass
class Record:
    waits: list[float] = field(default_factory=list)
    failures: Counter[str] = field(default_factory=Counter)


def dial(where: Path | int) -> socket.socket:
    if isinstance(where, int):
        return socket.create_connection((LOOPBACK, where), TIMEOUT_SECONDS)
    stream = socket.socket(socket.AF_UNIX)
    stream.settimeout(TIMEOUT_SECONDS)
    stream.connect(str(where))
    return stream


def ask(
    stream: socket.socket, target: str, host: str = "gate", body: str = "", expect: int = 200
) -> None:
    """A GET, or with a body a POST. It closes the connection."""
    with closing(http.client.HTTPConnection(host)) as connection:
        connection.sock = stream
        exchange(connection, target, body, expect)


def exchange(connection: http.client.HTTPConnection, target: str, body: str, expect: int) -> None:
    headers = {"Content-Type": "application/json"} if body else {}
    connection.request("POST" if body else "GET", target, body or None, headers)
    response = connection.getresponse()
    response.read()
    if response.status != expect:
        raise http.client.HTTPException(f"status {response.status}")


class Neighbour:
    def __init__(self, session: Session, plain_port: int, tls_port: int, ca: str) -> None:
        self.session = session
        self.plain_port = plain_port
        self.tls_port = tls_port
        self.tls = ssl.create_default_context(cadata=ca)
        self.kept = http.client.HTTPConnection(HOST, tls_port)
        self.numbers = itertools.count()
        # When it asked for each forbidden host.
        self.refusals: dict[str, float] = {}
        self.jobs: dict[str, Callable[[], None]] = {
            "plain": self.plain,
            "tunnel": self.tunnel,
            "intercepted": self.intercepted,
            "token": self.token,
            "jwks": functools.partial(self.page, JWKS_PORT, "/.well-known/jwks.json"),
            "health": functools.partial(self.page, HEALTH_PORT, "/healthz"),
        }

    def plain(self) -> None:
        """To a name that is in no cache."""
        url = f"http://n{next(self.numbers)}.origin.test:{self.plain_port}/"
        ask(dial(self.session.proxy), url)

    def tunnel(self) -> None:
        host = f"{HOST}:{self.plain_port}"
        ask(self.connect(host), "/", host)

    def intercepted(self) -> None:
        """On a connection that is kept alive: Python's handshakes would be most of the wait."""
        try:
            if self.kept.sock is None:
                tunnel = self.connect(f"{HOST}:{self.tls_port}")
                self.kept.sock = self.tls.wrap_socket(tunnel, server_hostname=HOST)
            exchange(self.kept, "/", "", 200)
        except FAILURES:
            self.kept.close()
            raise

    def token(self) -> None:
        ask(dial(self.session.mediator), "/v1/token", body='{"credential": "api"}')

    def page(self, port: int, path: str) -> None:
        ask(dial(port), path)

    def forbidden(self) -> None:
        host = f"n{next(self.numbers)}.neighbour.invalid"
        self.refusals[host] = time.monotonic()
        ask(dial(self.session.proxy), f"http://{host}/", expect=403)

    def connect(self, host: str) -> socket.socket:
        stream = dial(self.session.proxy)
        stream.sendall(f"CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
        answer = stream.recv(4096)
        if not answer.startswith(b"HTTP/1.1 200 "):
            stream.close()
            raise http.client.HTTPException(f"status {answer[9:12].decode() or 'missing'}")
        return stream


@contextmanager
def every(period: float, job: Callable[[], None], first: float) -> Iterator[Record]:
    """A wait runs from when the job was due, so a stall counts against each turn that it delays."""
    record = Record()
    stopped = threading.Event()

    def keep_time() -> None:
        due = time.monotonic() + first
        while not stopped.wait(due - time.monotonic()):
            try:
                job()
            except FAILURES as error:
                record.failures[str(error)] += 1
            record.waits.append(time.monotonic() - due)
            due += period

    thread = threading.Thread(target=keep_time)
    thread.start()
    try:
        yield record
    finally:
        stopped.set()
        thread.join()
