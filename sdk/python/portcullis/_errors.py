"""What this package raises."""


class PortcullisError(Exception):
    """The base of the others."""


class SandboxError(PortcullisError):
    """A sandbox did not start, has ended, or could not do what was asked."""


class TokenError(PortcullisError):
    """The mediator gave no token. `error` is its OAuth name for the cause."""

    def __init__(self, error: str, description: str) -> None:
        super().__init__(f"{error}: {description}")
        self.error = error


class WeakerSandboxWarning(UserWarning):
    """gVisor cannot be used here, or a limit cannot be enforced."""
