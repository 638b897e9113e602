"""For APIs: checks the mediator's JWTs, with no leeway unless it is asked for."""

from collections.abc import Sequence
from typing import Any

import jwt

from portcullis._errors import PortcullisError

_ALGORITHMS = ["ES256", "EdDSA", "RS256"]
_REQUIRED = ["iss", "sub", "aud", "exp", "iat", "jti"]


class InvalidToken(PortcullisError):
    """Answer 401."""


class InsufficientScope(InvalidToken):
    """Answer 403."""


class KeysUnavailable(PortcullisError):
    """The mediator's keys could not be fetched. Answer 503."""


class Verifier:
    """`leeway` is in seconds, for clocks that differ. It lengthens every token's life."""

    def __init__(
        self, issuer: str, audience: str, *, jwks_url: str | None = None, leeway: float = 0
    ) -> None:
        self._issuer = issuer
        self._audience = audience
        self._leeway = leeway
        url = jwks_url or f"{issuer.rstrip('/')}/.well-known/jwks.json"
        self._keys = jwt.PyJWKClient(url, lifespan=60, timeout=5)

    def verify(
        self,
        token: str,
        scopes: str | Sequence[str] = (),
        *,
        method: str | None = None,
        url: str | None = None,
    ) -> dict[str, Any]:
        """The token's claims. One that is bound to a request needs that `method` and `url`."""
        try:
            if jwt.get_unverified_header(token).get("typ") != "at+jwt":
                raise InvalidToken("this is not an access token")
            claims = jwt.decode(
                token,
                self._keys.get_signing_key_from_jwt(token),
                algorithms=_ALGORITHMS,
                issuer=self._issuer,
                audience=self._audience,
                leeway=self._leeway,
                options={"require": _REQUIRED},
            )
        except jwt.PyJWKClientConnectionError as cause:
            raise KeysUnavailable(str(cause)) from cause
        except jwt.PyJWTError as cause:
            raise InvalidToken(str(cause)) from cause
        request = method and method.upper(), url and url.partition("?")[0]
        if ("htm" in claims or "htu" in claims) and request != (
            claims.get("htm"),
            claims.get("htu"),
        ):
            raise InvalidToken("the token is bound to another request")
        needed = set(scopes.split() if isinstance(scopes, str) else scopes)
        if missing := needed - set(claims.get("scope", "").split()):
            raise InsufficientScope(f"the token lacks {' '.join(sorted(missing))}")
        return claims
