"""The process that holds the variables of `run_code`. It runs each piece of code as a notebook's cell."""

import __future__

import ast
import builtins
import importlib.machinery
import json
import linecache
import os
import signal
import sys
import threading
import traceback
import types
from typing import Any

from . import formats, magics, wire

MAX_LINE = 20 << 20
MAX_TRACEBACK = 64 << 10
#: `inspect.CO_COROUTINE`, whose module is slow to import.
IS_COROUTINE = 0x80
#: The one future import that still does something. It lasts for later cells.
LAZY_ANNOTATIONS = __future__.annotations.compiler_flag


def main() -> None:
    requests, replies = map(int, sys.argv[1:])
    for descriptor in (requests, replies):
        os.set_inheritable(descriptor, False)
    sys.argv = [""]
    sys.path.insert(0, "")
    os.environ.setdefault("MPLBACKEND", "module://portcullis_guest.plots")
    kernel = Kernel(replies)
    with open(requests, "rb") as lines:
        for line in lines:
            kernel.evaluate(json.loads(line))


class Kernel:
    def __init__(self, replies: int) -> None:
        self._replies = os.fdopen(replies, "wb")
        self._reply_lock = threading.Lock()
        self._pid = os.getpid()
        self._cells = 0
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._is_running = False
        self._truncated = False
        self._event_loop: Any = None
        module = sys.modules["__main__"] = types.ModuleType("__main__")
        self._variables = vars(module)
        vars(builtins).update({"display": self.display, magics.SHELL: magics.shell})
        # Their own would close the standard input.
        vars(builtins).update(exit=sys.exit, quit=sys.exit)
        signal.signal(signal.SIGINT, self._interrupt)

    def evaluate(self, code: str) -> None:
        self._truncated = False
        error = self._attempt(self._execute, code)
        if os.getpid() != self._pid:
            # The code has forked, and this is its child.
            os._exit(int(error is not None))
        error_of_figures = self._attempt(formats.show_figures, self.display)
        self._attempt(flush_streams)
        outcome = {"error": error or error_of_figures, "truncated": self._truncated}
        self._reply(wire.encode({"evaluated": outcome}))

    def display(self, *values: object) -> None:
        """Adds each value to the call's results."""
        for value in values:
            self._show(value, is_main_result=False)

    def _attempt(self, work: Any, *arguments: object) -> dict[str, str] | None:
        """Only within this can an interrupt be raised."""
        try:
            try:
                self._is_running = True
                work(*arguments)
            finally:
                self._is_running = False
        except BaseException as error:  # noqa: BLE001 - It is the call's result.
            return describe(error)
        return None

    def _interrupt(self, *_: object) -> None:
        # Half a reply would be nonsense. The server sends the signal again.
        if self._is_running and not self._reply_lock.locked():
            raise KeyboardInterrupt

    def _execute(self, code: str) -> None:
        self._cells += 1
        name = f"<cell {self._cells}>"
        code = code.removeprefix("\ufeff")
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        forget_listings()
        tree = magics.parse(code, name)
        last = tree.body[-1] if tree.body else None
        if not isinstance(last, ast.Expr) or is_silenced(code, last):
            self._run(tree, name, "exec")
            return
        tree.body.pop()
        self._run(tree, name, "exec")
        value = self._run(ast.Expression(last.value), name, "eval")
        if value is not None:
            vars(builtins)["_"] = value
            self._show(value, is_main_result=True)

    def _run(self, tree: ast.Module | ast.Expression, name: str, mode: str) -> object:
        compiled = compile(tree, name, mode, self._flags, dont_inherit=True)
        self._flags |= compiled.co_flags & LAZY_ANNOTATIONS
        value = eval(compiled, self._variables)
        return self._await(value) if compiled.co_flags & IS_COROUTINE else value

    def _await(self, coroutine: Any) -> object:
        """Always on the same loop, to which the clients in the variables are bound."""
        import asyncio

        self._event_loop = self._event_loop or asyncio.new_event_loop()
        task = self._event_loop.create_task(coroutine)
        try:
            return self._event_loop.run_until_complete(task)
        finally:
            task.cancel()

    def _show(self, value: object, is_main_result: bool) -> None:
        if os.getpid() != self._pid:
            print(repr(value))
            return
        shown = formats.of(value)
        shown["is_main_result"] = is_main_result
        text = shown["text"]
        shown["text"] = text[: formats.MAX_TEXT]
        line = wire.encode({"display": shown})
        self._truncated |= len(text) > formats.MAX_TEXT or len(line) > MAX_LINE
        if len(line) > MAX_LINE:
            line = wire.encode({"display": {it: shown[it] for it in ("text", "is_main_result")}})
        self._reply(line)

    def _reply(self, line: bytes) -> None:
        with self._reply_lock:
            self._replies.write(line)
            self._replies.flush()


def is_silenced(code: str, last: ast.Expr) -> bool:
    """By a semicolon after it."""
    line = code.encode().splitlines()[(last.end_lineno or 1) - 1]
    return line[last.end_col_offset :].lstrip().startswith(b";")


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if not getattr(stream, "closed", True):
            stream.flush()


def forget_listings() -> None:
    """So that a new file can be imported at once. `invalidate_caches` would also reread each zip."""
    for finder in sys.path_importer_cache.values():
        if isinstance(finder, importlib.machinery.FileFinder):
            finder.invalidate_caches()


def describe(error: BaseException) -> dict[str, str]:
    """With none of the kernel's own frames."""
    summary = traceback.TracebackException.from_exception(error)
    own = os.path.dirname(__file__)
    summary.stack[:] = [it for it in summary.stack if not it.filename.startswith(own)]
    return {
        "name": type(error).__name__,
        "value": str(summary)[:MAX_TRACEBACK],
        "traceback": "".join(summary.format())[-MAX_TRACEBACK:],
    }
