"""The warnings of PyTorch's C++ come on the calls, and from the lines, that they do in eager."""

import threading
import warnings

import pytest
import torch

import rushlight
from helpers import attempt, ramp, run_python, same_as_eager
from rushlight._operators._operator_warnings import Catcher


def given_by(function, *args):
    with warnings.catch_warnings(record=True, action="always") as caught:
        function(*args)
    return [(w.category.__name__, str(w.message), w.filename, w.lineno) for w in caught]


WARNING_CALLS = {
    "operator": lambda x: x[:1].var(),
    "composite": lambda x: torch.chain_matmul(x[None], x[:, None]) + torch.cov(x[:1]),
    "binding": lambda x: x[None][[[0], [1]]],
}


@pytest.mark.parametrize("name", WARNING_CALLS)
@same_as_eager(exact=False)
def test_each_call_warns_once(compile, name):
    function = compile(WARNING_CALLS[name])
    given_by(WARNING_CALLS[name], ramp(3))  # uses up those that come only once
    for _ in range(3):
        given = given_by(function, ramp(3))
        assert given
        yield given


@same_as_eager
def test_a_call_that_takes_a_new_path_does_not_warn_again(compile):
    function = compile(lambda x: x[:1].var() + 1 if x[:1].std().isnan() & (x.sum() > 0) else x)
    for sign in (1, -1, 1):
        yield given_by(function, torch.ones(3) * sign)


@same_as_eager
def test_a_call_that_fails_after_a_warning_gives_it_once(compile):
    function = compile(lambda x, place: (x[:1].var() + x)[place])
    for place in (1, 9, 2):
        yield given_by(attempt, function, ramp(3), torch.tensor([place]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=["native", "host"])
@same_as_eager
def test_symbolic_sizes_warn_only_without_degrees_of_freedom(compile, dtype):
    function = compile(lambda x: x.to(dtype).var(), dynamic=True)
    for size in (4, 1, 5, 1, 0):
        yield given_by(function, ramp(size))


@pytest.mark.parametrize("actions", [("ignore", "error", "always"), ("error", "ignore", "error")])
@same_as_eager
def test_filters_apply_and_an_error_leaves_eagers_state(compile, actions):
    def function(x, count):
        count += 1
        x.var()
        count += 10

    function, count = compile(function), torch.zeros(())
    for action in actions:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter(action)
            try:
                function(ramp(1), count)
            except UserWarning:
                caught.append(None)
        yield len(caught), count


@pytest.mark.parametrize(
    "call", ["torch.chain_matmul(x, x)", "torch.ops.aten._to_copy(x + 1j, dtype=torch.float32)"]
)
def test_a_warning_that_comes_once_in_a_process_is_neither_lost_nor_repeated(call):
    script = f"""
import torch, warnings, rushlight
function = rushlight.compile(lambda x: {call}, fullgraph=True, backend="eager")
for _ in range(3):
    with warnings.catch_warnings(record=True, action="always") as caught:
        function(torch.ones(2, 2, requires_grad=True))
    print(len(caught))
"""
    assert run_python("-c", script).split() == ["1", "0", "0"]


def test_other_threads_keep_their_warnings():
    with warnings.catch_warnings(record=True, action="always") as shown, Catcher() as caught:
        thread = threading.Thread(target=warnings.warn, args=("theirs",))
        thread.start()
        thread.join()
        warnings.warn("ours", stacklevel=1)
    assert caught == [("ours", UserWarning)]
    assert [str(warning.message) for warning in shown] == ["theirs"]


@pytest.mark.filterwarnings("ignore:var")
def test_a_recording_leaves_the_filters_as_they_were():
    function = rushlight.compile(lambda x: x.var() + x.view(7))
    attempt(function, ramp(7))
    before = list(warnings.filters)
    assert isinstance(attempt(function, ramp(1)), RuntimeError)
    assert warnings.filters == before
