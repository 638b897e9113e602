"""What a sandbox's calls give. Only `Refusal` and `Spend` come from the gate; the rest is untrusted.

None has a `_repr_html_`, with which a notebook on the host would run the sandbox's scripts.
"""

import base64
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Refusal:
    """`what` is `host:port` or a credential's name, and `reason` is as in the audit log."""

    what: str
    reason: str
    count: int


@dataclass(frozen=True)
class Spend:
    """The tokens are those of the model APIs that the gate reads."""

    input_tokens: int
    output_tokens: int
    bytes_sent: int
    bytes_received: int


@dataclass(frozen=True)
class Result:
    """Of a command."""

    stdout: str
    stderr: str
    #: 124 after a timeout, and 128 + N after signal N.
    exit_status: int
    refused: tuple[Refusal, ...]
    timed_out: bool = False
    #: Each stream keeps its first 8 MiB.
    truncated: bool = False


@dataclass(frozen=True)
class Table:
    """The first rows of a DataFrame or a Series."""

    columns: list[str]
    rows: list[list[Any]] = field(repr=False)
    total_rows: int


@dataclass(frozen=True)
class RichResult:
    """A value or a figure, in each format that it has."""

    text: str
    #: Whether it is the last expression's value.
    is_main_result: bool
    html: str | None = field(repr=False)
    markdown: str | None = field(repr=False)
    latex: str | None = field(repr=False)
    svg: str | None = field(repr=False)
    png: bytes | None = field(repr=False)
    jpeg: bytes | None = field(repr=False)
    json: Any = field(repr=False)
    table: Table | None = field(repr=False)


@dataclass(frozen=True)
class ExecutionError:
    """An exception in the sandbox: its class's name, its message and its traceback."""

    name: str
    value: str
    traceback: str


@dataclass(frozen=True)
class Execution:
    """Of `run_code`."""

    stdout: str
    stderr: str
    results: tuple[RichResult, ...]
    error: ExecutionError | None
    refused: tuple[Refusal, ...]
    timed_out: bool
    truncated: bool
    #: The interpreter has died or had to be killed, so earlier variables have gone.
    state_lost: bool

    @property
    def text(self) -> str | None:
        """The `repr` of the last expression's value, unless that is None."""
        return next((it.text for it in self.results if it.is_main_result), None)


@dataclass(frozen=True)
class FileEntry:
    name: str
    kind: Literal["file", "directory", "symlink", "other"]
    size: int
    #: Seconds since 1970.
    modified: float


def rich_result(fields: dict[str, Any]) -> RichResult:
    for name in ("png", "jpeg"):
        fields[name] = fields[name] and base64.b64decode(fields[name])
    fields["table"] = fields["table"] and Table(**fields["table"])
    return RichResult(**fields)


def refusals(done: dict[str, Any]) -> tuple[Refusal, ...]:
    return tuple(Refusal(**it) for it in done["refused"])
