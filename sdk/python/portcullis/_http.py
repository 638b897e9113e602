"""JSON over one of the mediator's unix sockets, or through the proxy."""

import http.client
import json
import socket
import urllib.error
import urllib.request
from contextlib import closing
from typing import Any

_HOST = "portcullis.internal"
_PATIENCE = 15
_JSON = {"Content-Type": "application/json"}


def over_socket(path: str, route: str, body: object) -> tuple[int, Any]:
    with closing(http.client.HTTPConnection(_HOST)) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(_PATIENCE)
        connection.sock.connect(path)
        connection.request("POST", route, json.dumps(body), _JSON)
        answer = connection.getresponse()
        return answer.status, json.load(answer)


def through_proxy(route: str, body: object) -> tuple[int, Any]:
    # Without a proxy, the request would go to whatever DNS makes of the name.
    proxy = urllib.request.getproxies().get("http")
    if not proxy or urllib.request.proxy_bypass(_HOST):
        raise OSError("neither PORTCULLIS_SOCKET nor http_proxy leads to a gate")
    # If it knew https_proxy too, urllib would reach an https:// proxy by a CONNECT to that one,
    # with the password and no TLS.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({"http": proxy}))
    request = urllib.request.Request(f"http://{_HOST}{route}", json.dumps(body).encode(), _JSON)
    try:
        with opener.open(request, timeout=_PATIENCE) as answer:
            return answer.status, json.load(answer)
    except urllib.error.HTTPError as refusal:
        with refusal:
            if refusal.headers.get_content_type() == "application/json":
                return refusal.code, json.load(refusal)
            text = refusal.read(1000).decode(errors="replace").strip()
            return refusal.code, {"error": "access_denied", "error_description": text}
