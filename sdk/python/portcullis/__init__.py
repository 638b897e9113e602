"""Portcullis for Python: sandboxes for an agent's code, and tokens for the code in them.

`portcullis.httpx_auth` and `portcullis.verify` need packages of their own, so are imported apart.
"""

from portcullis._errors import PortcullisError, SandboxError, TokenError, WeakerSandboxWarning
from portcullis._open import SandboxContext, secure_sandbox_for_agent
from portcullis._process import AsyncProcess, Process
from portcullis._results import (
    Execution,
    ExecutionError,
    FileEntry,
    Refusal,
    Result,
    RichResult,
    Spend,
    Table,
)
from portcullis._sandbox import Sandbox
from portcullis._sandbox_async import AsyncSandbox
from portcullis._tokens import RequestsAuth, Token, TokenClient

__all__ = [
    "AsyncProcess",
    "AsyncSandbox",
    "Execution",
    "ExecutionError",
    "FileEntry",
    "PortcullisError",
    "Process",
    "Refusal",
    "RequestsAuth",
    "Result",
    "RichResult",
    "Sandbox",
    "SandboxContext",
    "SandboxError",
    "Spend",
    "Table",
    "Token",
    "TokenClient",
    "TokenError",
    "WeakerSandboxWarning",
    "secure_sandbox_for_agent",
]
