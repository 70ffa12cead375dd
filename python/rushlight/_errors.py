"""What users see when a function cannot be captured."""

from typing import Any


class CaptureError(RuntimeError):
    """A function compiled with `fullgraph=True` cannot be made into one program."""


class FallbackWarning(UserWarning):
    """A compiled function runs as Python, or without native kernels."""


class Abort(BaseException):
    """Stops a recording. It is no `Exception`, so that ordinary handlers let it pass."""


class VerificationError(AssertionError):
    """Under `RUSHLIGHT_VERIFY=1`, a compiled call has not done what eager does."""


class Refusal(Exception):
    """Why a segment runs as Python, and the user's line if it is known."""

    def __init__(
        self, reason: str, origin: tuple[str, int] | None = None, site: Any = None
    ) -> None:
        """A call into Python at the `site` would avoid it."""
        super().__init__(reason)
        self.reason, self.origin, self.site = reason, origin, site
