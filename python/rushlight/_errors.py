"""What users see when a function cannot be captured."""


class CaptureError(RuntimeError):
    """A function compiled with `fullgraph=True` cannot be made into one program."""


class FallbackWarning(UserWarning):
    """A compiled function runs as Python, or without native kernels."""


class Abort(BaseException):
    """Stops a recording. It is no `Exception`, so that ordinary handlers let it pass."""


class VerificationError(AssertionError):
    """Under `RUSHLIGHT_VERIFY=1`, a compiled call has not done what eager does."""
