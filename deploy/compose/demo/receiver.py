"""Stands in for a SOC: prints one line for each alert."""

import contextlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SHOWN = ("severity", "type", "reason", "caller", "session", "host", "credential", "count", "id")
LARGEST = 1 << 20


class Receiver(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self) -> None:
        try:
            length = int(self.headers.get("Content-Length", ""))
            event = json.loads(self.rfile.read(length if 0 <= length <= LARGEST else 0))
            shown = {key: event[key] for key in SHOWN if event.get(key) is not None}
        except (ValueError, AttributeError):
            self.send_error(400, "the body is not one event in JSON")
            return
        if shown.get("type") != "service.heartbeat":
            # As JSON, nothing that an agent chose can control a terminal.
            print(f"{'alert':8} {json.dumps(shown)}\n", end="", flush=True)
        self.send_response(204)
        self.end_headers()

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        pass


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        ThreadingHTTPServer(("", 8080), Receiver).serve_forever()
