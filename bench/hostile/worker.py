"""A function in a process of its own, so that it does not share the measuring side's interpreter."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from bench.gate import PATIENCE_SECONDS, CannotRun


@dataclass(frozen=True)
class Worker:
    name: str
    pipe: Connection

    def ask(self, question: str) -> Any:
        self.pipe.send(question)
        return self.answer()

    def answer(self) -> Any:
        try:
            if self.pipe.poll(PATIENCE_SECONDS):
                return self.pipe.recv()
        except EOFError:
            raise CannotRun(f"{self.name} has ended") from None
        raise CannotRun(f"{self.name} does not answer")


@contextmanager
def worker(function: Callable[..., None], *args: object, nice: int = 0) -> Iterator[Worker]:
    """The function gets a pipe before `args`, and sends one message on it when it is ready."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=function, args=(theirs, *args))
    process.start()
    theirs.close()
    try:
        started = Worker(function.__module__, ours)
        assert process.pid is not None
        os.setpriority(os.PRIO_PROCESS, process.pid, os.nice(0) + nice)
        started.answer()
        yield started
    finally:
        process.kill()
        process.join()
