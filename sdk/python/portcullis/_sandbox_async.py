"""A running sandbox, for asyncio."""

import asyncio
import inspect
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

from portcullis._call import CANCELLATION, Cancellation, OnResult, OnText
from portcullis._process import AsyncProcess
from portcullis._results import Execution, FileEntry, Result, Spend
from portcullis._sandbox import Sandbox

_P = ParamSpec("_P")
_T = TypeVar("_T")


class AsyncSandbox:
    """As `Sandbox`. Cancelling a call stops its code. Callbacks run on the loop, and may be async."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.runtime = sandbox.runtime
        self.session_id = sandbox.session_id
        self._sandbox = sandbox

    @property
    def messages(self) -> str:
        return self._sandbox.messages

    async def run_code(
        self,
        code: str,
        *,
        timeout: float | None = 30,
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
        on_result: OnResult | None = None,
    ) -> Execution:
        return await _call(
            self._sandbox.run_code,
            code,
            timeout=timeout,
            on_stdout=_on_loop(on_stdout),
            on_stderr=_on_loop(on_stderr),
            on_result=_on_loop(on_result),
        )

    async def run_python(
        self, code: str, *, timeout: float = 30, stdin: str | bytes = b""
    ) -> Result:
        return await _call(self._sandbox.run_python, code, timeout=timeout, stdin=stdin)

    async def run(
        self,
        command: Sequence[str],
        *,
        timeout: float | None = 30,
        stdin: str | bytes = b"",
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
    ) -> Result:
        return await _call(
            self._sandbox.run,
            command,
            timeout=timeout,
            stdin=stdin,
            on_stdout=_on_loop(on_stdout),
            on_stderr=_on_loop(on_stderr),
        )

    async def start(
        self,
        command: Sequence[str],
        *,
        timeout: float | None = None,
        stdin: str | bytes = b"",
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
    ) -> AsyncProcess:
        process = await _call(
            self._sandbox.start,
            command,
            timeout=timeout,
            stdin=stdin,
            on_stdout=_on_loop(on_stdout),
            on_stderr=_on_loop(on_stderr),
        )
        return AsyncProcess(process)

    async def pip_install(self, *arguments: str, timeout: float | None = 300) -> Result:
        return await _call(self._sandbox.pip_install, *arguments, timeout=timeout)

    async def run_wasm(
        self,
        module: bytes | os.PathLike[str] | str,
        args: Sequence[str] = (),
        *,
        timeout: float = 30,
        stdin: str | bytes = b"",
    ) -> Result:
        return await _call(self._sandbox.run_wasm, module, args, timeout=timeout, stdin=stdin)

    async def run_pyodide(self, code: str, *, timeout: float = 60) -> Result:
        return await _call(self._sandbox.run_pyodide, code, timeout=timeout)

    async def put_file(self, path: str | os.PathLike[str], content: str | bytes) -> None:
        await _call(self._sandbox.put_file, path, content)

    async def get_file(self, path: str | os.PathLike[str]) -> bytes:
        return await _call(self._sandbox.get_file, path)

    async def list_files(self, path: str | os.PathLike[str] = ".") -> list[FileEntry]:
        return await _call(self._sandbox.list_files, path)

    async def publish(self, port: int, local_port: int = 0) -> str:
        return await _call(self._sandbox.publish, port, local_port)

    async def allow(self, host: str, *, ttl: float | None = None) -> None:
        await _call(self._sandbox.allow, host, ttl=ttl)

    async def quarantine(self, reason: str | None = None) -> None:
        await _call(self._sandbox.quarantine, reason)

    async def extend(self, seconds: float) -> None:
        await _call(self._sandbox.extend, seconds)

    async def spend(self) -> Spend:
        return await _call(self._sandbox.spend)

    async def close(self) -> None:
        await asyncio.shield(in_thread(self._sandbox.close))


async def _call(method: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
    cancellation = Cancellation()

    def work() -> _T:
        CANCELLATION.set(cancellation)
        return method(*args, **kwargs)

    working = in_thread(work)
    try:
        return await asyncio.shield(working)
    except asyncio.CancelledError:
        cancellation.cancel()
        await asyncio.gather(working, return_exceptions=True)
        raise


def _on_loop(callback: Callable[[_T], object] | None) -> Callable[[_T], object] | None:
    """The same, to be called from another thread."""
    if not callback:
        return None
    on_loop = partial(asyncio.run_coroutine_threadsafe, loop=asyncio.get_running_loop())

    async def invoke(value: _T) -> None:
        if inspect.isawaitable(returned := callback(value)):
            await returned

    def call_and_wait(value: _T) -> None:
        invoked = on_loop(invoke(value))
        if cancellation := CANCELLATION.get():
            cancellation.attach("callback", invoked.cancel)
        invoked.result()

    return call_and_wait


def in_thread(work: Callable[[], _T]) -> "asyncio.Future[_T]":
    """In a thread of its own: in a shared pool, long calls would keep a `close` waiting."""
    pool = ThreadPoolExecutor(1)
    future = asyncio.wrap_future(pool.submit(work))
    pool.shutdown(wait=False)
    return future
