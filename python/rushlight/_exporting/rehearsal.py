"""Runs the examples, to record their paths and to learn eager's results, and then undoes them."""

from __future__ import annotations

import contextlib
import random
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import torch

from rushlight import _core
from rushlight._capture import Options
from rushlight._core import Exit, Expect
from rushlight._driver._capture import Capture
from rushlight._driver._tiers import Tier
from rushlight._exporting.examples import Examples, copy_of
from rushlight._exporting.places import (
    ABSENT,
    Place,
    Places,
    Unexportable,
    endings_of,
    load,
    survey,
    writes_of,
)
from rushlight._exporting.recipes import check_ending
from rushlight._exporting.trees import Route, leaves
from rushlight._record._commits import Committer
from rushlight._record._frames import NoSnapshot
from rushlight._record._paths import Staging
from rushlight._record._recording import Call
from rushlight._record._snapshots import Point
from rushlight._record._startup import start
from rushlight._report._guards import Guards
from rushlight._torch import _private
from rushlight._trace._session import Session

_SMALL_STATE = 64 << 10  # bytes


class Outcomes(NamedTuple):
    """Of one eager call, by leaf."""

    arguments: dict[Route, Any]
    results: dict[Route, Any]
    state: dict[Place, Any]


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def _version(value: Any) -> int:
    return _private.version_of(value) if torch.is_tensor(value) else 0


def _changed_reals(versions: dict[Place, int], results: dict[Route, Any]) -> dict[Place, Any]:
    """Copies of the state in which rounding can build up, but not of a large cache."""
    limit = max(
        _SMALL_STATE, sum(leaf.nbytes for leaf in results.values() if torch.is_tensor(leaf))
    )
    values = {
        p: p.now() for p, version in versions.items() if p.varies or _version(p.value) != version
    }
    return {
        place: copy_of(value)
        for place, value in values.items()
        if type(value) is float
        or (torch.is_tensor(value) and value.is_floating_point() and value.nbytes <= limit)
    }


class _Snapshot:
    """What each thing held when a path first reached it, which is before any could change it."""

    def __init__(self) -> None:
        self.undo: dict[Any, Callable[[], object]] = {}

    def _save_tensor(self, tensor: torch.Tensor) -> None:
        if not tensor.is_inference() and id(tensor) not in self.undo:
            versions = [(tensor, _private.version_of(tensor))]
            self.undo[id(tensor)] = lambda: _private.set_versions(versions)
        memory = _bytes_of(tensor)
        if (key := ("memory", memory.data_ptr(), len(memory))) not in self.undo:
            saved = memory.clone()
            # Weights may lie in a file that is mapped for reading alone.
            self.undo[key] = lambda: torch.equal(memory, saved) or memory.copy_(saved)

    def _save_generator(self, generator: Any) -> None:
        if isinstance(generator, random.Random):
            words = random.Random.getstate(generator)
            self.undo.setdefault(id(generator), lambda: random.Random.setstate(generator, words))
        else:
            state = generator.get_state()
            self.undo.setdefault(id(generator), lambda: generator.set_state(state))

    def _save_place(self, owner: Any, kind: int, key: Any) -> None:
        old = load(kind, owner, key)
        value = () if old is ABSENT else (old,)
        self.undo.setdefault(
            (id(owner), kind, key), lambda: _core.store_place(kind, owner, key, *value)
        )

    def cover(self, variant: _core.Variant, call: Call) -> None:
        """While the variant's guards hold."""
        guards, places = Guards(variant, call.values[0]), Places(set())
        slots = places.of_probes(guards.probes, call.values)
        for probe, place in zip(guards.probes, slots, strict=True):
            if probe.expectation == Expect.TENSOR:
                self._save_tensor(place.value)
            if probe.expectation == Expect.GENERATOR:
                self._save_generator(place.value)
        for ending in endings_of(variant):
            check_ending(ending, guards)
            for _, write in writes_of(ending, places, slots):
                self._save_place(write.owner.value, write.kind, write.key)

    def restore(self) -> None:
        for undo in reversed(self.undo.values()):
            undo()


class _AllCode(set[types.CodeType]):
    """So that a refusal names the very line that needs Python, and not a call around it."""

    def __contains__(self, _: object) -> bool:
        return True


class _ExportCapture(Capture):
    """Looks at each new path before it runs."""

    def __init__(self, snapshot: _Snapshot) -> None:
        super().__init__(Options(fullgraph=True), start)
        self.snapshot, self.tensor_code = snapshot, _AllCode()
        self.hints.avoids_python, self.tiers.tier = True, Tier.ALL
        self.paths.change_staging(Staging.NEVER)  # whose log needs Python

    def new_variant(self, call: Call, level: int) -> _core.Variant:
        return _core.make_standalone(super().new_variant(call, level))

    def committer_for(self, session: Session) -> Committer:
        session.has_python = False
        return super().committer_for(session)

    def segment_at(self, point: Point, namespaces: Sequence[dict[str, Any]]) -> NoReturn:
        raise NoSnapshot("C is to run alone")

    def keep(self, recording: _core.Recording, variant: _core.Variant) -> bool:
        if problem := _core.why_not_standalone(variant):
            raise Unexportable(problem)
        self.snapshot.cover(variant, self.call)
        return super().keep(recording, variant)

    def run(self, function: _core.Function, call: Call) -> str | None:
        """Gives what the function raises, if it does. It never falls back to Python."""
        self.call = call
        exit, _, data = self.drive(function, call, function._attempt(*call))
        if exit == Exit.REFUSED:
            reason, origin = data
            where = " at {}:{}".format(*origin) if origin else ""
            raise Unexportable(f"it cannot be captured{where}: {reason}")
        return None if exit == Exit.DONE else str(data).removeprefix("recording it failed with ")


class Rehearsal:
    def __init__(self, examples: Examples) -> None:
        self.examples = examples
        self.snapshot = _Snapshot()
        self.capture = _ExportCapture(self.snapshot)
        self.function = _core.Function(examples.fn, self.capture, self.capture.variants)
        self.trains = False

    def grad_mode(self) -> contextlib.AbstractContextManager[Any]:
        return torch.enable_grad() if self.trains else torch.no_grad()

    @contextlib.contextmanager
    def _undone(self) -> Iterator[None]:
        try:
            with self.grad_mode():
                yield
        finally:
            self.snapshot.restore()

    def _run_examples(self) -> str | None:
        self.capture.variants.clear()
        with self._undone():
            for number, call in enumerate(self.examples.fresh_calls()):
                if raised := self.capture.run(self.function, call):
                    return f"example {number} raises {raised}"
        return None

    def _free_numbers(self) -> bool:
        """Makes a number that is an argument, or that a path updates, symbolic from the start."""
        variants, profile = self.capture.variants, self.capture.hints.profile
        freed = False
        for variant, slots in zip(
            variants, survey(variants, self.examples.outline)[1], strict=True
        ):
            for source, place in zip(_core.probe_sources(variant), slots, strict=True):
                if place.varies and type(profile.get(source)) in (int, float):
                    profile[source], freed = None, True
        return freed

    def record(self) -> list[_core.Variant]:
        """A later round knows from its first call on what varies, and so needs fewer variants."""
        problem = self._run_examples()
        if problem and torch.is_grad_enabled():  # it may call backward()
            self.trains = True
            problem = self._run_examples()
        again = len(self.capture.variants) > 1
        while not problem and (self._free_numbers() or again):
            problem, again = self._run_examples(), False
        if problem:
            raise Unexportable(problem)
        return self.capture.variants

    def run_eagerly(self, state: Iterable[Place]) -> list[Outcomes]:
        outcomes = []
        versions = {place: _version(place.value) for place in state}
        with self._undone():
            for call in self.examples.fresh_calls():
                results = {route: copy_of(leaf) for route, leaf in leaves(call.make(call.values))}
                arguments = self.examples.leaves_of(call)
                arguments = {route: copy_of(leaf) for route, leaf in arguments.items()}
                outcomes.append(Outcomes(arguments, results, _changed_reals(versions, results)))
        return outcomes
