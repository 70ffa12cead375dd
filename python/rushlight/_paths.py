"""How far one function's paths may grow, and what its recordings have learnt about joining them."""

from __future__ import annotations

import dataclasses

from rushlight import _core
from rushlight._record import Refusal
from rushlight._session import Session

# Calls in a row, each on a new path that forks so often that the limit must be passed in the end.
CALLS_BEFORE_STAGING = 4
CALLS_BEFORE_GIVING_UP = 24


@dataclasses.dataclass
class Limits:
    """How far one function's programs may grow. Past a limit, known paths stay native."""

    paths: int = 1024
    nodes: int = 1_000_000


limits = Limits()


class Paths:
    def __init__(self, foresees: bool) -> None:
        self.foresees = foresees
        self.forbidden: dict[bool, set[int]] = {False: set(), True: set()}  # sites, by grad mode
        self.apart: dict[tuple[str, int], dict[str, None]] = {}  # by file and line: the reasons
        self.staged = False  # autograd history is cut at joins: see _stages.py
        self.stopped = False  # the last recording did, in a loop that had closed
        self.forks_widely = self.might_stage = False  # likewise
        self.forking_calls = self.last_call = 0

    def forbidden_now(self) -> set[int]:
        return self.forbidden[_core.modes()[2]]

    def kept_apart(self) -> list[str]:
        return [
            f"paths stay apart at {file}:{line} because {reason}"
            for (file, line), reasons in self.apart.items()
            for reason in reasons
        ]

    def note_recording(self, session: Session) -> None:
        self.stopped = session.recording.stopped
        self.forks_widely = session.recording.forks > limits.paths.bit_length()
        self.might_stage = bool(session.template_leaves) and not self.staged

    def note_call(self, number: int) -> bool:
        """For a call that has added a path. True if the programs are to be made again in stages."""
        run = self.forking_calls if number <= self.last_call + 1 else 0
        self.forking_calls, self.last_call = run + 1 if self.forks_widely else 0, number
        if not self.might_stage or self.forking_calls < CALLS_BEFORE_STAGING:
            return False
        self.staged, self.forking_calls = True, 0
        self.apart.clear()
        return True

    @property
    def hopeless(self) -> bool:
        return self.foresees and self.forking_calls >= CALLS_BEFORE_GIVING_UP

    def check_room(self, variants: list[_core.Variant]) -> None:
        if self.hopeless or sum(variant.paths for variant in variants) >= limits.paths:
            raise Refusal(
                f"it needs more than {limits.paths} paths (rushlight.limits.paths)"
                + "".join(f"; {line}" for line in self.kept_apart()[:1])
            )
