"""Plays a scenario once in eager and once compiled, and compares all that it yields."""

import collections
import contextlib
import functools
import inspect
import os
import pickle
import random
import signal
import subprocess
import sys
import warnings

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

import rushlight

PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, torch.dtype)


class Snapshot:
    """A value as rows of (path, fact), which later changes to the value do not reach."""

    def __init__(self, value):
        self.rows, self.objects, self.storages = [], {}, {}
        self.tensor_spans, self.array_spans = [], []
        self.add("value", value)
        self.rows.append(("torch's generator", torch.get_rng_state()))
        self.rows.append(("Python's generator", random.getstate()))
        self.rows.append(("NumPy's generator", state_of(np.random)))

    def add(self, path, value):
        if type(value) in PLAIN or isinstance(value, np.dtype | type):
            self.rows.append((path, repr(value)))  # which tells 1 from 1.0, and 0.0 from -0.0
        elif isinstance(value, np.generic):
            self.rows += [(path, type(value)), *self.contents(path, np.array(value))]
        elif id(value) in self.objects and not isinstance(value, tuple):
            self.rows.append((path, f"the object at {self.objects[id(value)][0]}"))
        else:
            self.objects[id(value)] = path, value
            self.rows.append((path, type(value).__qualname__))
            if isinstance(value, torch.Tensor):
                self.add_tensor(path, value)
            elif isinstance(value, np.ndarray):
                self.add_array(path, value)
            else:
                for name, part in parts_of(value):
                    self.add(f"{path}.{name}", part)

    def add_tensor(self, path, tensor):
        self.rows.append((path, (tensor.dtype, tensor.shape, tensor.requires_grad, tensor.is_leaf)))
        if tensor.numel():
            owner = self.storages.setdefault(tensor.untyped_storage().data_ptr(), path)
            strides = [step for step, n in zip(tensor.stride(), tensor.shape, strict=True) if n > 1]
            self.rows.append((f"{path}'s memory", (owner, tensor.storage_offset(), strides)))
            last = sum(
                step * (n - 1) for step, n in zip(tensor.stride(), tensor.shape, strict=True)
            )
            span = path, tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()
            self.add_span(*span, self.array_spans)
            self.tensor_spans.append(span)
        self.rows.append((path, tensor.detach().clone()))
        if tensor.is_leaf and tensor.requires_grad:
            self.add(f"{path}.grad", tensor.grad)

    def add_array(self, path, array):
        flags = array.flags.writeable, array.dtype.str
        self.rows.append((path, (array.shape, flags)))
        strides = [step for step, n in zip(array.strides, array.shape, strict=True) if n > 1]
        if array.size:
            start, end = np.lib.array_utils.byte_bounds(array)
            self.rows.append((f"{path}'s strides", strides))
            self.add_span(path, start, end, [*self.tensor_spans, *self.array_spans])
            self.array_spans.append((path, start, end))
        self.rows += self.contents(path, array)

    def add_span(self, path, start, end, others):
        """An array and a tensor have no storage in common, even where they overlap."""
        overlaps = [
            (other, start - low) for other, low, high in others if low < end and start < high
        ]
        self.rows.append((f"{path}'s overlaps", overlaps))

    @staticmethod
    def contents(path, array):
        if array.dtype not in (np.float32, np.float64):
            return [(path, repr(array.tolist()))]
        zeros = (np.signbit(array) & (array == 0)).tolist()
        return [(path, torch.from_numpy(array.copy())), (f"{path}'s negative zeros", zeros)]


def state_of(generator):
    """For one of NumPy's."""
    is_new = isinstance(generator, np.random.Generator)
    state = generator.bit_generator.state if is_new else generator.get_state(legacy=False)
    return pickle.dumps(tree_map_only(np.ndarray, np.ndarray.tobytes, state))


def parts_of(value):
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return [("state", state_of(value))]
    if isinstance(value, torch.Generator):
        return [("state", value.get_state())]
    if isinstance(value, random.Random):
        return [("state", repr(value.getstate()))]
    if isinstance(value, BaseException):
        return [("message", str(value))]
    if isinstance(value, torch.nn.Module):
        return [*value.named_parameters(), *value.named_buffers()]
    if isinstance(value, dict):
        return [(repr(key), item) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return enumerate(sorted(value))
    if isinstance(value, list | tuple | collections.deque):
        return enumerate(value)
    if hasattr(value, "__slots__"):
        return [(name, getattr(value, name)) for name in value.__slots__ if hasattr(value, name)]
    return vars(value).items()


def play(scenario, compile, arguments):
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    return [Snapshot(value).rows for value in scenario(compile, **arguments)]


def assert_same_rows(actual, expected, exact, step):
    tolerance = {"rtol": 0, "atol": 0} if exact else {}
    for (path, fact), (eager_path, eager_fact) in zip(actual, expected, strict=True):
        where = f"yield {step}, {eager_path}"
        assert path == eager_path, where
        if isinstance(eager_fact, torch.Tensor):
            message = functools.partial("{}: {}".format, where)
            torch.testing.assert_close(fact, eager_fact, equal_nan=True, msg=message, **tolerance)
        else:
            assert fact == eager_fact, where


def same_as_eager(scenario=None, *, exact=True, recordings=None, native=False, may_fall_back=False):
    """Makes a test of a generator function whose first parameter is `compile`.

    Each yielded value must match eager's in structure, layout, aliasing and contents, and so must
    the global generators at that moment. Contents match to the bit if `exact`, and otherwise within
    PyTorch's default tolerance. Each compiled function may take up to `recordings`, must leave no
    operator to PyTorch if `native`, and must be one program unless it `may_fall_back`.
    """

    def decorate(scenario):
        @functools.wraps(scenario)
        def test(**arguments):
            compiled = []

            def compile(function, **options):
                compiled.append(rushlight.compile(function, fullgraph=not may_fall_back, **options))
                return compiled[-1]

            expected = play(scenario, lambda function, **_: function, arguments)
            with fallbacks() if may_fall_back else contextlib.nullcontext():
                actual = play(scenario, compile, arguments)
            assert expected and compiled
            for step, pair in enumerate(zip(actual, expected, strict=True)):
                assert_same_rows(*pair, exact, step)
            for counts in map(rushlight.stats, compiled):
                assert may_fall_back or counts.eager_calls == 0
                assert recordings is None or counts.recordings <= recordings
                assert not native or counts.host_ops == []

        # pytest takes the other parameters for fixtures.
        others = list(inspect.signature(scenario).parameters.values())[1:]
        test.__signature__ = inspect.Signature(others)
        del test.__wrapped__
        return test

    return decorate(scenario) if scenario else decorate


@contextlib.contextmanager
def fallbacks():
    """Collects each FallbackWarning, which the suite otherwise treats as an error."""
    found = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", rushlight.FallbackWarning)
        yield found
    found += [warning for warning in caught if warning.category is rushlight.FallbackWarning]


@contextlib.contextmanager
def interrupted():
    """A signal is pending at most turns of a native loop, which then has to commit."""
    interval, handler = sys.getswitchinterval(), signal.signal(signal.SIGALRM, lambda *_: None)
    sys.setswitchinterval(1e-4)
    signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        sys.setswitchinterval(interval)


def attempt(function, *args):
    """The function's result, or the exception that it raises."""
    try:
        return function(*args)
    except (rushlight.CaptureError, rushlight.FallbackWarning):
        raise
    except Exception as error:
        return error


def ramp(*shape):
    """Small whole numbers of both signs, whose sums are exact in any order."""
    return (torch.arange(torch.Size(shape).numel()) % 13 - 4.0).reshape(shape)


def run_python(*arguments, **environment):
    """Runs a fresh interpreter, and returns what it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
