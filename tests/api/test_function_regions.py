"""The functions that a call runs as programs although it has fallen back."""

import itertools
import sys
import threading
import traceback

import pytest
import torch

import rushlight
from helpers import attempt, fallbacks, ramp, same_as_eager

X = ramp(4)


def relax(x, /, rate=0.5, *rest, shift=1, **more):
    if shift < 0:
        raise KeyError(shift)
    return (x * rate + shift + len(rest) + len(more)).tanh()


def run(function, *args):
    compiled = rushlight.compile(function, backend="reference")
    with fallbacks():
        return compiled, compiled(*args)


@same_as_eager(exact=False, may_fall_back=True)
def test_arguments_closures_and_errors(compile):
    @compile
    def job(x, shift):
        eval("x")

        def scaled(y):
            return (y * shift + 1).sin()

        for _ in range(3):
            x = scaled(relax(relax(x), 0.1, 7, 8, shift=shift, other=0))
        return x

    yield [attempt(job, X, shift) for shift in (1, 2, 3, -1, 4)]


def test_a_later_call_leaves_no_operator_to_pytorch():
    def job(x):
        eval("x")
        return relax(relax(x))

    compiled, _ = run(job, X)
    for _ in range(3):
        compiled(X)
    with torch.profiler.profile() as profile:
        compiled(X)
    assert "aten::tanh" not in {event.name for event in profile.events()}
    assert rushlight.explain(compiled)(X).regions == ["relax"]


def test_the_body_of_a_long_loop_gains_in_the_first_call():
    def job(x):
        eval("x")
        for _ in range(2000):
            x = relax(x)
        return x

    compiled, result = run(job, X)
    torch.testing.assert_close(result, job(X))
    assert rushlight.stats(compiled).regions == 1


def test_an_error_in_a_region_has_the_users_frames():
    def job(shift):
        eval("shift")
        return relax(X), relax(X, shift=shift)

    compiled, _ = run(job, 1)
    with pytest.raises(KeyError) as raised:
        compiled(-1)
    names = [entry.name for entry in traceback.extract_tb(raised.tb) if entry.filename == __file__]
    assert names[1:] == ["job", "relax"]


def test_other_threads_and_deep_recursion_are_left_alone():
    def depth(count):
        return count and depth(count - 1) + 1

    def job(count):
        eval("count")
        thread = threading.Thread(target=relax, args=(X,))
        thread.start()
        thread.join()
        return relax(X), relax(X), depth(count)

    compiled, _ = run(job, 1)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10**6)
    try:
        assert compiled(200_000)[2] == 200_000
    finally:
        sys.setrecursionlimit(limit)
    (region,) = compiled._capture.regions.functions.values()
    assert region._calls == 2


def test_regions_are_found_although_the_budget_runs_out_in_the_tail_of_a_call():
    pause = rushlight.wrap(lambda: None)

    def job(x, early, late):
        pause()
        y = relax(relax(x)) * early.stop
        pause()
        return y, late.stop

    compiled = rushlight.compile(job, backend="reference")
    with fallbacks():
        for k in itertools.takewhile(
            lambda _: not rushlight.stats(compiled).eager_calls, range(9999)
        ):
            compiled(X, range(1), range(k))
        assert rushlight.stats(compiled).regions == 0
        for k in range(2, 50):
            torch.testing.assert_close(compiled(X, range(k), range(0)), job(X, range(k), range(0)))
    assert rushlight.stats(compiled).regions == 1
