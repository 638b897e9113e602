"""Tokens on the requests of an httpx client."""

import asyncio
from collections.abc import AsyncGenerator, Generator, Sequence

import httpx

from portcullis._tokens import RequestsAuth, TokenClient


class HttpxAuth(httpx.Auth):
    """The `auth` of a `Client`, or of an `AsyncClient` under asyncio."""

    def __init__(
        self, credential: str, scopes: str | Sequence[str] = (), client: TokenClient | None = None
    ) -> None:
        self._sign = RequestsAuth(credential, scopes, client)

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        yield self._sign(request)

    async def async_auth_flow(
        self, request: httpx.Request
    ) -> AsyncGenerator[httpx.Request, httpx.Response]:
        await asyncio.to_thread(self._sign, request)
        yield request
