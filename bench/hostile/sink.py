"""An alert sink that takes 300 ms over each delivery."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import ThreadingHTTPServer

from bench.hostile.site import LOOPBACK, SINK_PORT
from bench.origin import Handler

DELAY_SECONDS = 0.3


@contextmanager
def slow_sink() -> Iterator[dict[str, float]]:
    """Gives the time at which it had first taken in an alert about each host."""
    arrivals: dict[str, float] = {}

    class Sink(Handler):
        def do_POST(self) -> None:
            alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            time.sleep(DELAY_SECONDS)
            arrivals.setdefault(alert.get("host", ""), time.monotonic())
            with suppress(ConnectionError):
                self.do_GET()

    with ThreadingHTTPServer((LOOPBACK, SINK_PORT), Sink) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield arrivals
        finally:
            server.shutdown()
