"""api.py JWKS_URL ISSUER AUDIENCE: an API that checks access tokens as RFC 9068 says."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt

JWKS_URL, ISSUER, AUDIENCE = sys.argv[1:]


def verify(token):
    # A new client each time, so that no cache hides a key that has left the JWKS.
    key = jwt.PyJWKClient(JWKS_URL).get_signing_key_from_jwt(token)
    claims = jwt.decode(
        token,
        key,
        algorithms=["ES256", "EdDSA", "RS256"],
        issuer=ISSUER,
        audience=AUDIENCE,
        options={"require": ["iss", "exp", "aud", "sub", "client_id", "iat", "jti"]},
    )
    header = jwt.get_unverified_header(token)
    if header.get("typ") != "at+jwt":
        raise jwt.InvalidTokenError("not an access token")
    return {"header": header, "claims": claims}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        try:
            status, answer = 200, verify(self.headers["Authorization"].removeprefix("Bearer "))
        except jwt.PyJWTError as error:
            status, answer = 401, {"error": type(error).__name__, "detail": str(error)}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


server = HTTPServer(("127.0.0.1", 0), Handler)
print(f"listening on http://127.0.0.1:{server.server_port}", file=sys.stderr, flush=True)
server.serve_forever()
