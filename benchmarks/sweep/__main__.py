"""Races each native operator against PyTorch's own, over a grid of sizes, layouts and dtypes.

The families of families.py run in eager, forward and backward. Each ATen call that they make is
then compiled alone, so no operator can hide behind a quicker neighbour.
"""

import argparse
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator

import torch
from calls import Call, calls_of
from families import FAMILIES

import rushlight
from rushlight import _core
from rushlight.bench._memory import keep_freed_memory

LEAST_RATIO = 0.9
SECONDS_PER_TURN, TURNS, TURNS_IN_DOUBT = 0.001, 4, 25

# These launch no kernel, or only check a condition.
NO_WORK = set(
    """alias detach diagonal expand permute _reshape_alias select slice split split_with_sizes
    squeeze t transpose unbind unfold unsafe_split unsafe_split_with_sizes _unsafe_view unsqueeze
    view empty empty_like empty_strided new_empty new_empty_strided scalar_tensor
    _assert_async""".split()
)
NATIVE = {name for name in _core.lowered_operators() if not name.startswith("numpy.")} - NO_WORK


def lowering_of(call: Call) -> str | None:
    """The native operator that serves the call, of which it may be an in-place or foreach form."""
    name = call.name.removeprefix("_foreach_")
    return next((form for form in (name, name.removesuffix("_")) if form in NATIVE), None)


def distinct_calls(families: list[str], points: int | None) -> Iterator[Call]:
    seen = set()
    for name in families:
        family, grid = FAMILIES[name]
        for point in grid[:points]:
            for call in calls_of(family, point):
                if lowering_of(call) and str(call) not in seen:
                    seen.add(str(call))
                    yield call


def seconds_of(function: Callable[..., object], call: Call, repeats: int) -> float:
    tensors = call.tensors
    start = time.perf_counter()
    for _ in range(repeats):
        function(*tensors)
    return (time.perf_counter() - start) / repeats


def race(call: Call, compiled: Callable[..., object]) -> tuple[float, float]:
    """The least times of PyTorch and of Rushlight, which take turns. A loser gets more turns."""
    repeats = max(1, round(SECONDS_PER_TURN / seconds_of(call.function, call, 1)))
    theirs = ours = float("inf")
    for turn in range(TURNS_IN_DOUBT):
        if turn >= TURNS and not 0.5 < theirs / ours < LEAST_RATIO:
            break
        theirs = min(theirs, seconds_of(call.function, call, repeats))
        ours = min(ours, seconds_of(compiled, call, repeats))
    return theirs, ours


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/sweep", description=__doc__)
    parser.add_argument("families", nargs="*", help=f"some of: {', '.join(FAMILIES)}")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the calls that match")
    parser.add_argument("-t", type=int, default=1, metavar="N", help="threads; 1 by default")
    parser.add_argument("--points", type=int, metavar="N", help="the first N points of each grid")
    parser.add_argument("--all", action="store_true", help="print the winners too")
    parser.add_argument("--untimed", action="store_true", help="only compile and run each call")
    options = parser.parse_args()
    if unknown := set(options.families) - FAMILIES.keys():
        parser.error(f"no such family: {min(unknown)}")
    return options


def main() -> int:
    options = parse_arguments()
    warnings.simplefilter("ignore", UserWarning)
    keep_freed_memory()
    torch.set_num_threads(options.t)
    torch.manual_seed(0)
    met, count, losers = set(), 0, 0
    for call in distinct_calls(options.families or list(FAMILIES), options.points):
        met.add(lowering_of(call))
        if not re.search(options.k, str(call)):
            continue
        count += 1
        compiled = rushlight.compile(call.function, fullgraph=True)
        for _ in range(2):
            compiled(*call.tensors)
        if options.untimed:
            continue
        theirs, ours = race(call, compiled)
        loses = theirs / ours < LEAST_RATIO
        losers += loses
        if loses or options.all:
            by = "host" if rushlight.stats(compiled).host_ops else "native"
            times = f"{theirs * 1e6:9.1f} us {ours * 1e6:9.1f} us"
            print(f"{theirs / ours:6.2f} {times}  {by:6} {call}", flush=True)
    print(f"{count} calls" + ("" if options.untimed else f", {losers} under {LEAST_RATIO}"))
    if not options.families:
        print("Not covered:", ", ".join(sorted(NATIVE - met)) or "none")
    return 1 if losers else 0


if __name__ == "__main__":
    sys.exit(main())
