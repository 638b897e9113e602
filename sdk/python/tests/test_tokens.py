"""Started by tests/e2e/sdk.rs, whose policy grants `billing` for 4 s."""

import asyncio
import os
import socket
import threading
import time
import unittest
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import httpx
import requests
from portcullis import RequestsAuth, TokenClient, TokenError, secure_sandbox_for_agent
from portcullis.httpx_auth import HttpxAuth
from portcullis.verify import InsufficientScope, InvalidToken, Verifier

ISSUER, AUDIENCE, JWKS = (os.environ[it] for it in ("ISSUER", "AUDIENCE", "JWKS"))
READ = "invoices:read"
verifier = Verifier(ISSUER, AUDIENCE, jwks_url=JWKS)
client = TokenClient(os.environ["MEDIATOR"])


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        claims = verifier.verify(self.headers["Authorization"].removeprefix("Bearer "), READ)
        self.send_response(200)
        self.send_header("jti", claims["jti"])
        self.end_headers()

    def log_message(self, *_):
        pass


class Tokens(unittest.TestCase):
    def test_hooks_reuse_a_token_and_renew_it_before_it_expires(self):
        api = HTTPServer(("127.0.0.1", 0), Api)
        threading.Thread(target=api.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{api.server_port}/"
        for_httpx, for_requests = (
            it("billing", [READ], client) for it in (HttpxAuth, RequestsAuth)
        )
        sync, concurrent = httpx.Client(auth=for_httpx), httpx.AsyncClient(auth=for_httpx)

        async def main():
            seen = []
            while len(set(seen)) < 3:
                answers = (
                    sync.get(url),
                    await asyncio.to_thread(requests.get, url, auth=for_requests),
                    await concurrent.get(url),
                )
                seen += [it.headers["jti"] for it in answers]
            return seen

        self.assertGreater(len(asyncio.run(main())), 6)

    def test_a_token_is_refused_from_the_second_that_it_expires(self):
        token = client.request("billing", READ).access_token
        expires = verifier.verify(token)["exp"]
        self.assertRaises(InsufficientScope, verifier.verify, token, ["invoices:list"])
        self.assertRaises(InvalidToken, Verifier(ISSUER, "other", jwks_url=JWKS).verify, token)
        self.assertRaises(InvalidToken, verifier.verify, token[:-4] + "AAAA")
        while time.time() < expires:
            time.sleep(0.01)
        self.assertRaisesRegex(InvalidToken, "expired", verifier.verify, token)

    def test_a_bound_token_needs_its_request(self):
        url = f"{AUDIENCE}/invoices"
        token = client.request("billing", READ, method="GET", url=url).access_token
        self.assertEqual(verifier.verify(token, method="get", url=f"{url}?page=2")["htu"], url)
        self.assertRaises(InvalidToken, verifier.verify, token, method="DELETE", url=url)
        self.assertRaises(InvalidToken, verifier.verify, token)

    def test_the_client_finds_the_mediator_in_a_sandbox_and_through_the_proxy(self):
        code = f"import portcullis; print(portcullis.TokenClient().get('billing', {READ!r}))"
        with secure_sandbox_for_agent(mounts=[os.environ["PYTHONPATH"] + ":/sdk"]) as sbx:
            result = sbx.run_python(f"import sys; sys.path.append('/sdk'); {code}")
            self.assertEqual(result.stdout, f"Token(scope={READ!r}, expires_in=4)\n", result)
        self.assertRaisesRegex(TokenError, "http_proxy", TokenClient().get, "billing")
        with mock.patch.dict(os.environ, http_proxy=os.environ["PROXY"]):
            self.assertEqual(TokenClient().get("billing", READ).scope, READ)
            self.assertRaisesRegex(TokenError, "invalid_scope", TokenClient().get, "billing", "all")

    def test_the_password_of_an_https_proxy_is_never_sent_in_the_clear(self):
        received = []

        def listen():
            with listener.accept()[0] as connection:
                received.append(connection.recv(4096))

        with socket.create_server(("127.0.0.1", 0)) as listener:
            threading.Thread(target=listen, daemon=True).start()
            proxy = f"https://session:password@127.0.0.1:{listener.getsockname()[1]}"
            with mock.patch.dict(os.environ, http_proxy=proxy, https_proxy=proxy):
                self.assertRaises(TokenError, TokenClient().get, "billing")
        self.assertEqual(received[0][:2], b"\x16\x03", "not a TLS handshake")
