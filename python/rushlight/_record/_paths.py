"""How far one function's paths may grow, and what its recordings have learnt about joining them."""

from __future__ import annotations

import collections
import dataclasses
import enum

from rushlight import _core
from rushlight._errors import Refusal
from rushlight._trace._session import Session

# A fork is a test that no join absorbs, so that it may double the paths.
FORKS_BEFORE_STAGING = 8
# Calls in a row, each on a new path with so many forks.
CALLS_BEFORE_STAGING = 4


class Staging(enum.IntEnum):
    """Whether autograd history is cut at joins: see _autograd/_stages.py. To blame one of these is
    to ask for it. A function goes only forward in this order."""

    NOT_YET, BRANCHES, LOOPS, NEVER = range(1 << 32, (1 << 32) + 4)  # which no other site is


@dataclasses.dataclass
class Limits:
    """How far one function's programs may grow. Past a limit, known paths stay native."""

    paths: int = 1024
    nodes: int = 1_000_000


limits = Limits()


class Paths:
    def __init__(self) -> None:
        self.forbidden: dict[tuple[bool, bool], set[int]] = collections.defaultdict(set)
        self.apart: dict[tuple[str, int], dict[str, None]] = {}  # by file and line: the reasons
        self.staging = Staging.NOT_YET
        self.walk: _core.Function | None = None  # the backward through its stages
        self.stopped = False  # the last recording did, in a loop that had closed
        self.forks, self.might_stage = 0, False  # likewise
        self.streak: list[int] = []  # the forks of the latest calls in a row that added a path
        self.last_call = 0

    @property
    def staged(self) -> bool:
        return self.staging in (Staging.BRANCHES, Staging.LOOPS)

    def change_staging(self, staging: Staging) -> None:
        self.staging, self.streak = staging, []
        self.apart.clear()

    def forbidden_now(self) -> set[int]:
        """The sites at which a guess has failed, in this grad mode and with or without stages."""
        return self.forbidden[_core.modes()[2], self.staged]

    def kept_apart(self) -> list[str]:
        return [
            f"paths stay apart at {file}:{line} because {reason}"
            for (file, line), reasons in self.apart.items()
            for reason in reasons
        ]

    def note_recording(self, session: Session) -> None:
        self.stopped = session.recording.stopped
        self.forks = session.recording.forks
        has_one_result = bool(session.template_leaves) and session.histories == 1
        self.might_stage = has_one_result and self.staging is Staging.NOT_YET

    def note_call(self, number: int) -> bool:
        """For a call that has added a path. True if the programs are to be made again in stages."""
        earlier = self.streak if number <= self.last_call + 1 else []
        self.streak, self.last_call = [*earlier[1 - CALLS_BEFORE_STAGING :], self.forks], number
        forked = (
            len(self.streak) == CALLS_BEFORE_STAGING and min(self.streak) >= FORKS_BEFORE_STAGING
        )
        if not (self.might_stage and forked):
            return False
        self.change_staging(Staging.BRANCHES)
        return True

    def check_room(self, variants: list[_core.Variant]) -> None:
        if sum(variant.paths for variant in variants) >= limits.paths:
            raise Refusal(
                f"it needs more than {limits.paths} paths (rushlight.limits.paths)"
                + "".join(f"; {line}" for line in self.kept_apart()[:1])
            )
