"""The command of an SDK's sandbox: it answers each line of JSON with one. The host sends its source.

It has no more rights than the code that it runs, so the host believes nothing that it says.
"""

import base64
import contextlib
import ctypes
import json
import os
import selectors
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, Any

MAX_OUTPUT = 8 << 20
MAX_FILE = 64 << 20
PR_SET_DUMPABLE = 4


def encoded(data: bytes | bytearray) -> str:
    return base64.b64encode(data).decode()


def kill_the_rest() -> None:
    """Every process but this one and the sandbox's init."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)


def in_memory(data: str) -> IO[bytes]:
    file = os.fdopen(os.memfd_create("input"), "w+b")
    file.write(base64.b64decode(data))
    file.seek(0)
    return file


def run(command: list[str], program: str, stdin: str, timeout: float) -> dict[str, Any]:
    """In `command`, {python} is this interpreter and {program} a descriptor that holds `program`."""
    with in_memory(stdin) as given, in_memory(program) as source:
        names = {"{python}": sys.executable, "{program}": str(source.fileno())}
        child = subprocess.Popen(
            [names.get(word, word) for word in command],
            stdin=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[source.fileno()],
            start_new_session=True,
        )
    deadline = time.monotonic() + timeout
    timed_out = False
    truncated = False
    outputs = bytearray(), bytearray()
    with child, selectors.DefaultSelector() as selector:
        selector.register(sys.stdin, selectors.EVENT_READ)
        for pipe, output in zip((child.stdout, child.stderr), outputs, strict=True):
            assert pipe
            selector.register(pipe, selectors.EVENT_READ, output)
        while len(selector.get_map()) > 1 or child.poll() is None:
            if child.poll() is not None or time.monotonic() > deadline:
                timed_out |= child.returncode is None
                kill_the_rest()
            for key, _ in selector.select(0.02 if len(selector.get_map()) > 1 else 0.001):
                if key.data is None:
                    # The host has gone. Leaving `with child` would wait for the child.
                    os._exit(0)
                if not (piece := os.read(key.fd, 1 << 16)):
                    selector.unregister(key.fileobj)
                room = MAX_OUTPUT - len(key.data)
                truncated |= len(piece) > room
                key.data.extend(piece[:room])
    kill_the_rest()
    status = child.returncode if child.returncode >= 0 else 128 - child.returncode
    return {
        "stdout": encoded(outputs[0]),
        "stderr": encoded(outputs[1]),
        "exit_status": 124 if timed_out else status,
        "timed_out": timed_out,
        "truncated": truncated,
    }


def put(path: str, content: str) -> dict[str, Any]:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb", opener=without_waiting) as file:
        file.write(base64.b64decode(content))
    return {}


def get(path: str) -> dict[str, Any]:
    with open(path, "rb", opener=without_waiting) as file:
        content = file.read(MAX_FILE + 1)
    if len(content) > MAX_FILE:
        raise OSError(f"{path} is larger than {MAX_FILE >> 20} MiB")
    return {"content": encoded(content)}


def without_waiting(path: str, flags: int) -> int:
    """The path may be a FIFO."""
    return os.open(path, flags | os.O_NONBLOCK, 0o666)


def main() -> None:
    if os.getppid() != 1 or not os.path.isdir("/run/portcullis/bin"):
        sys.exit("this runs only in a sandbox, since it kills every other process")
    # Keeps the code from opening our pipes through /proc.
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    verbs: dict[str, Any] = {"hello": dict, "run": run, "put": put, "get": get}
    for line in sys.stdin.buffer:
        verb, arguments = json.loads(line)
        try:
            answer = verbs[verb](**arguments)
        except (OSError, TypeError, ValueError) as error:
            answer = {"error": str(error), "is_missing": isinstance(error, FileNotFoundError)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
