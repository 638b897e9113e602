"""A command in the background."""

import asyncio
import threading
from concurrent import futures

from portcullis._call import Call
from portcullis._results import Result


class _Background:
    def __init__(self, call: Call, ended: "futures.Future[Result]") -> None:
        self._call = call
        self._ended = ended

    @property
    def stdout(self) -> str:
        """The last 8 MiB so far."""
        return str(self._call.stdout)

    @property
    def stderr(self) -> str:
        return str(self._call.stderr)

    def poll(self) -> Result | None:
        """None while it runs."""
        return self._ended.result() if self._ended.done() else None


class Process(_Background):
    """It lasts until it ends, is killed, or the sandbox ends."""

    def wait(self, timeout: float | None = None) -> Result:
        """After a `TimeoutError`, the command still runs."""
        if not futures.wait([self._ended], timeout).done:
            raise TimeoutError(f"the command still runs after {timeout} s")
        return self._ended.result()

    def kill(self) -> Result:
        """Kills all that it started too."""
        self._call.interrupt()
        return self.wait()


class AsyncProcess(_Background):
    """As `Process`. Cancelling `wait` leaves the command running."""

    def __init__(self, process: Process) -> None:
        super().__init__(process._call, process._ended)

    async def wait(self, timeout: float | None = None) -> Result:
        ended = asyncio.wrap_future(self._ended)
        try:
            done, _ = await asyncio.wait([ended], timeout=timeout)
        finally:
            ended.cancel()
        if not done:
            raise TimeoutError(f"the command still runs after {timeout} s")
        return ended.result()

    async def kill(self) -> Result:
        self._call.interrupt()
        return await self.wait()


def in_background(call: Call) -> Process:
    """The callbacks run in a thread of the command's own."""
    call.wait_until_started()
    ended: futures.Future[Result] = futures.Future()
    ended.set_running_or_notify_cancel()

    def follow() -> None:
        try:
            ended.set_result(call.result())
        except BaseException as error:  # noqa: BLE001 - `wait` raises it.
            ended.set_exception(error)

    threading.Thread(target=follow, daemon=True).start()
    return Process(call, ended)
