"""A running sandbox, for asyncio."""

import asyncio
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from portcullis._sandbox import Result, Sandbox

_T = TypeVar("_T")


class AsyncSandbox:
    """As `Sandbox`. Cancelling a call ends the sandbox, since its code would otherwise run on."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.runtime = sandbox.runtime
        self._sandbox = sandbox

    async def run_python(
        self, code: str, *, timeout: float = 30, stdin: str | bytes = b""
    ) -> Result:
        return await self._call(
            partial(self._sandbox.run_python, code, timeout=timeout, stdin=stdin)
        )

    async def run(
        self, command: Sequence[str], *, timeout: float = 30, stdin: str | bytes = b""
    ) -> Result:
        return await self._call(partial(self._sandbox.run, command, timeout=timeout, stdin=stdin))

    async def run_wasm(
        self,
        module: bytes | os.PathLike[str] | str,
        args: Sequence[str] = (),
        *,
        timeout: float = 30,
        stdin: str | bytes = b"",
    ) -> Result:
        return await self._call(
            partial(self._sandbox.run_wasm, module, args, timeout=timeout, stdin=stdin)
        )

    async def run_pyodide(self, code: str, *, timeout: float = 60) -> Result:
        return await self._call(partial(self._sandbox.run_pyodide, code, timeout=timeout))

    async def put_file(self, path: str | os.PathLike[str], content: str | bytes) -> None:
        await self._call(partial(self._sandbox.put_file, path, content))

    async def get_file(self, path: str | os.PathLike[str]) -> bytes:
        return await self._call(partial(self._sandbox.get_file, path))

    async def close(self) -> None:
        await asyncio.shield(in_thread(self._sandbox.close))

    async def _call(self, work: Callable[[], _T]) -> _T:
        try:
            return await in_thread(work)
        except asyncio.CancelledError:
            await self.close()
            raise


def in_thread(work: Callable[[], _T]) -> "asyncio.Future[_T]":
    """In a thread of its own: in a shared pool, long calls would keep a `close` waiting."""
    pool = ThreadPoolExecutor(1)
    future = asyncio.wrap_future(pool.submit(work))
    pool.shutdown(wait=False)
    return future
