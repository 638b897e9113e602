"""Stands in for an agent: makes an allowed request and a forbidden one, then asks for a token."""

import base64
import http.client
import json
import os
import socket
import sys
import time
import urllib.error
import urllib.parse
import urllib.request


def wait_for_the_proxy() -> None:
    proxy = urllib.parse.urlsplit(os.environ["HTTP_PROXY"])
    for _ in range(100):
        try:
            socket.create_connection((proxy.hostname, proxy.port or 80), timeout=1).close()
            return
        except OSError:
            time.sleep(0.2)
    sys.exit(f"the proxy at {proxy.netloc} does not answer")


def fetch(url: str) -> str:
    """Prints what became of a request, and returns the verdict."""
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            verdict, detail = "allowed", str(response.status)
    except urllib.error.HTTPError as error:
        cause = error.headers.get("Proxy-Status", "")
        verdict = "blocked" if cause and error.code == 403 else "failed"
        detail = f"{error.code} {cause}"
    except OSError as error:
        verdict, detail = "failed", str(error)
    print(f"{verdict:8} GET {url}: {detail}")
    return verdict


def show_a_token() -> None:
    mediator = http.client.HTTPConnection("portcullis.internal")
    mediator.sock = socket.socket(socket.AF_UNIX)
    mediator.sock.connect(os.environ["PORTCULLIS_SOCKET"])
    request = json.dumps({"credential": "billing", "scope": "invoices:read"})
    mediator.request("POST", "/v1/token", request, {"Content-Type": "application/json"})
    answer = json.load(mediator.getresponse())
    if "error" in answer:
        sys.exit(f"no token: {answer['error_description']}")
    # Only the claims: the token itself does not belong in a log.
    claims = base64.urlsafe_b64decode(answer["access_token"].split(".")[1] + "==").decode()
    print(f"{'token':8} for {answer['expires_in']} s: {claims}")


if __name__ == "__main__":
    wait_for_the_proxy()
    verdicts = [fetch("http://example.com/"), fetch("http://attacker.example/")]
    show_a_token()
    sys.exit(0 if verdicts == ["allowed", "blocked"] else 1)
