"""How far one function's paths may grow, and what its recordings have learnt about joining them."""

from __future__ import annotations

import collections
import dataclasses
import enum
import inspect
import types

from rushlight import _core
from rushlight._errors import Refusal
from rushlight._record._choices import Choices
from rushlight._torch import _private
from rushlight._trace._session import Session

# A fork is a test that no join absorbs, so that it may double the paths.
FORKS_BEFORE_STAGING = 8
# Calls in a row, each on a new path with so many forks.
CALLS_BEFORE_STAGING = 4
COUNTLESS_FORKS = 64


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


def _most_repeated(recording: _core.Recording) -> types.CodeType | None:
    """Of the functions without forks that have been called often, the one with most of the work."""
    calls = collections.defaultdict(list)
    for code, operators in recording.heavy_calls or ():
        calls[code].append(operators)
    fitting = (
        code
        for code, counts in calls.items()
        if len(counts) >= FORKS_BEFORE_STAGING / 2
        and sum(counts) >= recording.operators / 8
        and code.co_flags & (inspect.CO_GENERATOR | inspect.CO_VARARGS) == 0
        and not code.co_filename.startswith(_private.AUTOGRAD_FILES)
    )
    return max(fitting, key=lambda code: sum(calls[code]), default=None)


class Paths:
    def __init__(self, first: Paths | None = None) -> None:
        """The `first` are those of the function's first segment."""
        # By class: the attributes that joins carry as tagged unions.
        self.tagged_names: dict[type, tuple[str, ...]] = first.tagged_names if first else {}
        self.rolled: set[int] = first.rolled if first else set()  # loops that a guess unrolled
        self.forbidden: dict[tuple[bool, bool], set[int]] = collections.defaultdict(set)
        self.apart: dict[tuple[str, int], dict[str, None]] = {}  # by file and line: the reasons
        self.choices = Choices()
        self.staging = Staging.NOT_YET
        self.walk: _core.Function | None = None  # the backward through its stages
        self.stage_traits: set[str] = set()
        self.stopped = False  # the last recording did, in a loop that had closed
        self.forks, self.might_stage = 0, False  # likewise
        self.repeated: types.CodeType | None = None  # likewise: see `_most_repeated`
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
        self.repeated = None if session.template_leaves else _most_repeated(session.recording)
        has_one_result = bool(session.template_leaves) and session.histories == 1
        self.might_stage = has_one_result and self.staging is Staging.NOT_YET

    def note_call(self, number: int) -> bool:
        """For a call that has added a path. True if the programs are to be made again in stages."""
        earlier = self.streak if number <= self.last_call + 1 else []
        self.streak, self.last_call = [*earlier[1 - CALLS_BEFORE_STAGING :], self.forks], number
        if not (self.might_stage and self.keep_multiplying()):
            return False
        self.change_staging(Staging.BRANCHES)
        return True

    def keep_multiplying(self) -> bool:
        """Whether each of the latest calls has taken a new path with many forks."""
        return len(self.streak) == CALLS_BEFORE_STAGING and min(self.streak) >= FORKS_BEFORE_STAGING

    def are_countless(self) -> bool:
        """Whether two calls are enough to tell that."""
        return len(self.streak) > 1 and min(self.streak[-2:]) >= COUNTLESS_FORKS

    def check_room(self, variants: list[_core.Variant]) -> None:
        if sum(variant.paths for variant in variants) >= limits.paths:
            raise Refusal(
                f"it needs more than {limits.paths} paths (rushlight.limits.paths)"
                + "".join(f"; {line}" for line in self.kept_apart()[:1])
            )
