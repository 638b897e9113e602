"""From what a caller asks for to a running sandbox."""

import asyncio
import importlib.metadata
import importlib.util
import math
import os
import shutil
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from portcullis._connection import Connection
from portcullis._errors import SandboxError, WeakerSandboxWarning
from portcullis._programs import WASM_TOOLS
from portcullis._sandbox import Sandbox
from portcullis._sandbox_async import AsyncSandbox, in_thread

_Path = str | os.PathLike[str]
#: Words in those of `run`'s messages that become a `WeakerSandboxWarning`.
_WEAKNESSES = ("gVisor cannot be used", "cannot enforce")


class SandboxContext:
    """`with` gives a `Sandbox`, and `async with` an `AsyncSandbox`."""

    def __init__(self, start: Callable[[], Sandbox]) -> None:
        self._start = start

    def __enter__(self) -> Sandbox:
        self._sandbox = self._start()
        return self._sandbox

    def __exit__(self, *_: object) -> None:
        self._sandbox.close()

    async def __aenter__(self) -> AsyncSandbox:
        starting = in_thread(self.__enter__)
        try:
            return AsyncSandbox(await asyncio.shield(starting))
        except asyncio.CancelledError:
            await asyncio.wait([starting])
            if not starting.exception():
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        await AsyncSandbox(self._sandbox).close()


def secure_sandbox_for_agent(
    session_id: str | None = None,
    allowed_domains: Sequence[str] | None = None,
    *,
    policy: _Path | None = None,
    presets: Sequence[str] = (),
    registries: bool = False,
    inject: Sequence[str] = (),
    ask: bool = False,
    budget: int | str | None = None,
    repos: Sequence[str] = (),
    push: Sequence[str] = (),
    forward: Sequence[str] = (),
    publish: Sequence[int | str] = (),
    network: Literal["gate", "none"] | None = None,
    agent: str | None = None,
    work: _Path | None = None,
    scratch: bool = False,
    home: str | None = None,
    mounts: Sequence[_Path] = (),
    show: Sequence[_Path] = (),
    hide: Sequence[_Path] = (),
    env: Mapping[str, str] | None = None,
    secret_env: Sequence[str] = (),
    runtime: Literal["gvisor", "bwrap", "podman", "docker"] | None = None,
    image: str | None = None,
    profile: Literal["default", "build"] | None = None,
    timeout: float | None = None,
    cpu: float | None = None,
    memory: int | str | None = None,
    pids: int | None = None,
    strict: bool = False,
    labels: Mapping[str, str] | None = None,
    learn: _Path | None = None,
    report: _Path | None = None,
    config: _Path | None = None,
    python: _Path | None = None,
    pyodide: _Path | None = None,
    binary: _Path | None = None,
) -> SandboxContext:
    """A sandbox that lasts for a `with` block, and for `timeout` seconds at most: 300 by default.

    Most arguments are flags of `portcullis run`, and have its defaults. `memory` is in bytes, or like
    "1GiB". `python` runs the code, and is this one by default. `pyodide` is the folder of that npm
    package. `binary` is `portcullis`, if it neither came with this package nor is on the PATH.
    """
    wasm = _wasm_tools(pyodide)
    # An image has to bring its own Python and Node.
    node = "node"
    installations = []
    if not image and not python:
        python = _without_parent_steps(sys.executable)
        installations = [_without_parent_steps(it) for it in (sys.prefix, sys.base_prefix)]
    if not image and pyodide and (found := shutil.which("node")):
        node = os.path.realpath(found)
        installations.append(str(Path(node).parent.parent))
    own_mounts = [it for it in dict.fromkeys(installations) if not Path(it).is_relative_to("/usr")]
    own_mounts += [f"{folder}:{WASM_TOOLS}/{name}" for name, folder in wasm.items()]
    single = {
        "id": session_id,
        "policy": policy,
        "budget": budget,
        "network": network,
        "agent": agent,
        "work": work,
        "home": home,
        "runtime": runtime,
        "image": image,
        "profile": profile,
        "timeout": None if timeout is None else math.ceil(timeout),
        "cpus": cpu,
        "memory": memory,
        "pids": pids,
        "learn": learn,
        "report": report,
        "config": config,
        "python": python,
    }
    repeated: dict[str, Sequence[object]] = {
        "allow": allowed_domains or (),
        "preset": presets,
        "inject": inject,
        "repo": repos,
        "push": push,
        "forward": forward,
        "publish": publish,
        "mount": mounts,
        "show": show,
        "hide": hide,
        "env": [f"{name}={value}" for name, value in (env or {}).items()],
        "secret-env": secret_env,
        "label": [f"{name}={value}" for name, value in (labels or {}).items()],
    }
    switches = {
        "registries": registries,
        "ask": ask,
        "scratch": scratch,
        "strict": strict,
        "no-hosts": allowed_domains is not None and not allowed_domains,
    }
    for values in repeated.values():
        if isinstance(values, str | Mapping | os.PathLike):
            raise TypeError("allowed_domains, presets, mounts and the like are lists")
    flags = [_flag("mount", it) for it in own_mounts]
    flags += [_flag(name, it) for name, it in single.items() if it is not None]
    flags += [_flag(name, it) for name, values in repeated.items() for it in values]
    flags += [f"--{name}" for name, is_on in switches.items() if is_on]

    def start() -> Sandbox:
        connection = Connection(_find_binary(binary), flags)
        try:
            ready = connection.wait_until_ready()
            for line in connection.messages().splitlines():
                if any(it in line for it in _WEAKNESSES):
                    warnings.warn(line, WeakerSandboxWarning, stacklevel=3)
        except BaseException:
            connection.close()
            raise
        return Sandbox(connection, ready, node, set(wasm))

    return SandboxContext(start)


def _flag(name: str, value: object) -> str:
    return f"--{name}={os.fspath(value) if isinstance(value, os.PathLike) else value}"


def _find_binary(named: _Path | None) -> str:
    """The wheel's own comes first, since its environment may not be on the PATH."""
    for candidate in [named] if named else [*_installed_binaries(), "portcullis"]:
        if found := shutil.which(candidate):
            return os.fspath(found)
    raise SandboxError(f"cannot find {named or 'portcullis'}; install it, or pass binary=")


def _installed_binaries() -> list[str]:
    beside = [str(Path(__file__).parent.parent)]
    distributions = importlib.metadata.distributions(name="portcullis", path=beside)
    files = [file for it in distributions for file in it.files or []]
    return [str(it.locate()) for it in files if it.parts[-2:] == ("bin", "portcullis")]


def _without_parent_steps(path: str) -> str:
    """For a path like /project/../venv/bin/python, since the sandbox has no /project."""
    head, step, rest = path.rpartition("/../")
    return os.path.join(os.path.realpath(head + step), rest) if step else path


def _wasm_tools(pyodide: _Path | None) -> dict[str, Path]:
    tools = {"pyodide": Path(pyodide)} if pyodide else {}
    wasmtime = importlib.util.find_spec("wasmtime")
    if wasmtime and wasmtime.origin:
        tools["wasmtime"] = Path(wasmtime.origin).parent
    return tools
