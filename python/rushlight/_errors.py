"""What users see when a function cannot be captured."""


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

    def __init__(self, reason: str, origin: tuple[str, int] | None = None) -> None:
        super().__init__(reason)
        self.reason, self.origin = reason, origin
