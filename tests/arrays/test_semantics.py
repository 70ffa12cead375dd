"""Where NumPy's rules are its own, and what must not show of the stand-ins."""

import copy
import functools
import hashlib
import itertools
import pickle
import types
import warnings
import weakref

import numpy as np
import pytest
import torch

import rushlight
from helpers import attempt, same_as_eager


def warnings_of(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        return attempt(function, *args), [str(each.message) for each in caught]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@same_as_eager(native=True)
def test_sums_add_in_numpys_order(compile, dtype):
    sums = compile(lambda a, m: (a.sum(), a[::3].mean(), a.std(), m.sum(0), m.sum(1), m.T.sum()))
    for length in (1, 7, 8, 9, 127, 129, 1000, 8193, 20001):
        yield sums(np.random.randn(length).astype(dtype), np.random.randn(length, 11).astype(dtype))


@same_as_eager(native=True, recordings=4)
def test_a_result_of_one_element_does_not_decide_the_layout_of_longer_ones(compile):
    make = compile(lambda n: (np.zeros(n), np.ones((n, 2)).T.copy("K")), dynamic=True)
    for n in (1, 3, 0, 5):
        yield make(n)


@pytest.mark.parametrize("mode", ["warn", "raise", "ignore"])
@same_as_eager
def test_errors_follow_the_callers_errstate(compile, mode):
    state = types.SimpleNamespace(total=np.zeros(2))

    def divide(a, s):
        state.total += 1
        return a / (a - 2), np.log(s)

    divide = compile(divide)
    for value in (3.0, 4.0, 5.0, 2.0, 0.0, -1.0, 3.0):
        with np.errstate(all=mode if value < 5 else "warn"):
            yield warnings_of(divide, np.full(2, value), np.float64(value)), state


@same_as_eager(native=True)
def test_errstate_inside_keeps_infinities_native(compile):
    def ratio(a, b):
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(b == 0, 0, a / b)

    ratio = compile(ratio)
    for b in ([1.0, 2.0], [0.0, 2.0], [0.0, 0.0]):
        yield warnings_of(ratio, np.array([0.0, 1.0]), np.array(b)), np.geterr()


@pytest.mark.parametrize("cls", [np.int8, np.int32, np.int64, np.uint8])
@same_as_eager
def test_scalars_warn_of_an_overflow_and_arrays_wrap(compile, cls):
    forms = [
        lambda s: s + s,
        lambda s: s * 3,
        lambda s: -s,
        lambda s: s**2,
        lambda s: abs(s),
        lambda s: np.array([s]) * 3,
    ]
    for form in map(compile, forms):
        for value in (0, 1, 2, np.iinfo(cls).max, np.iinfo(cls).min, 3):
            yield warnings_of(form, cls(value))


@same_as_eager
def test_constant_scalars_warn_on_every_call(compile):
    zero = np.float64(0)
    divide = compile(lambda: 1 / zero)
    for _ in range(3):
        yield warnings_of(divide)


@same_as_eager(native=True)
def test_arrays_and_tensors_share_memory(compile):
    whole = np.zeros((3, 4), np.float32)
    row, tensor = whole[1], torch.from_numpy(whole)

    def step(x):
        row[:2] += 1
        tensor[:, 0] *= 2
        shown = x.numpy()
        shown[0] = whole.sum()
        made = np.ones(4, np.float32)
        return x + 1, shown, whole[:, 0], made, torch.from_numpy(made)[1:].mul_(x[0]), made[2:]

    step = compile(step)
    for _ in range(3):
        x = torch.rand(4)
        yield step(x), x, whole, row, tensor


@same_as_eager(native=True)
def test_arguments_that_begin_to_overlap(compile):
    def shift(target, source):
        target += source
        return source.sum()

    shift, whole = compile(shift), np.arange(8.0)
    for target, source in [(whole[:3], whole[4:7])] * 2 + [(whole[1:4], whole[:3]), (whole, whole)]:
        yield shift(target, source), whole


@same_as_eager
def test_arrays_that_no_tensor_can_show(compile):
    frozen = np.arange(4.0)
    frozen.flags.writeable = False
    odd = [frozen, np.arange(4.0)[::-1], np.arange(4, dtype=">f8"), np.arange(4, dtype=np.uint64)]
    odd += [np.arange(4).astype(dtype) for dtype in (np.float16, np.complex64, object)]

    def bump(a):
        a[0] += 1
        return a * 2

    bump = compile(bump)
    for a in (np.arange(4.0), *odd, np.arange(4.0)):
        yield attempt(bump, a), a


@same_as_eager
def test_c_code_and_the_caller_get_numpys_own_objects(compile):
    seen = []

    def spread(a):
        b, s = a * 2, a.sum()
        seen.append((b, s, {"b": b}, functools.partial(max, s).args))
        digest = hashlib.sha1(b).hexdigest()
        return digest, bytes(memoryview(b)), pickle.loads(pickle.dumps((b, s))), repr(b), f"{s:.2f}"

    spread = compile(spread)
    for k in range(4):
        yield spread(np.arange(3.0) + k), seen


@same_as_eager(native=True)
def test_a_method_of_a_new_array_outlives_the_call(compile):
    make = compile(lambda a: ((a + 1).sum, (a + 1)[0].item, copy.deepcopy([a, a])))
    for k in range(3):
        total, item, copies = make(np.arange(3.0) + k)
        yield total(), item(), type(total), copies


def test_a_result_owns_its_memory_and_nothing_keeps_it():
    double = rushlight.compile(lambda a: a * 2, fullgraph=True)
    for _ in range(3):
        result = double(np.ones(3))
        assert type(result) is np.ndarray and result.base is None and result.flags.owndata
        result.resize(5, refcheck=False)
        reference = weakref.ref(result)
        del result
        assert reference() is None


@same_as_eager(native=True)
def test_singledispatch_follows_later_registrations(compile):
    describe = functools.singledispatch(lambda value: value * 2)
    call = compile(lambda value: describe(value))
    yield call(np.ones(2)), call(np.ones(2))
    describe.register(np.ndarray, lambda value: value + 5)
    yield call(np.ones(2))


def test_stats_names_what_is_left_to_python():
    middle = rushlight.compile(lambda a: np.median(a * 2) + a.sum(), fullgraph=True)
    assert middle(np.arange(5.0)) == 14
    assert rushlight.stats(middle).host_ops == ["numpy.median"]


@same_as_eager
def test_a_column_is_filled_from_a_row_that_crosses_it(compile):
    def cross(m, row):
        m[:, 2] = m[row]

    cross = compile(cross)
    for row in (3, 2, 1, 0):
        yield cross(m := np.arange(16.0).reshape(4, 4), row), m


@same_as_eager(native=True)
def test_a_tensor_from_a_view_has_a_storage_of_its_own(compile):
    whole = np.arange(12.0).reshape(4, 3)
    take = compile(lambda row: torch.from_numpy(whole[row]))
    parts = compile(lambda row: ((base := torch.from_numpy(whole[row]))[1:], base[None], base))
    leaf = compile(lambda row: torch.from_numpy(whole[row]).requires_grad_())
    for row in (1, 2, 3):
        yield (tensor := take(row)), tensor.untyped_storage().nbytes(), tensor.add_(1), whole
        yield leaf(row).requires_grad, parts(row)


@same_as_eager(recordings=4)
def test_a_scalar_of_another_dtype_that_varies_takes_no_recording_for_each_value(compile):
    seeded = compile(lambda seed: torch.rand(2, generator=torch.Generator().manual_seed(int(seed))))
    for seed in np.arange(12, dtype=np.uint32):
        yield seeded(seed)


@same_as_eager
def test_which_arrays_share_memory(compile):
    @compile
    def overlaps(a, b):
        new, tensor = a + 1, torch.zeros(4)
        shown = torch.from_numpy(new).numpy()
        pairs = (a, b), (new, a), (new, new[1:]), (new[:2], new[2:]), (new, shown), (a, a * 1)
        return [np.shares_memory(*pair) for pair in (*pairs, (tensor.numpy(), tensor.numpy()))]

    whole = np.arange(8.0)
    for pair in (whole[:4], np.ones(4)), (whole[:4], whole[4:]), (whole[:4], whole[2:6]):
        yield overlaps(*pair)


@same_as_eager(exact=False)
def test_an_array_as_a_leaf(compile):
    @compile
    def slope(x):
        leaf = torch.tensor(x * 2, dtype=torch.float32, requires_grad=True)
        leaf.pow(3).sum().backward()
        return leaf.grad.numpy(), leaf.is_leaf, torch.tensor(x, pin_memory=False)

    yield [slope(np.arange(3.0) + k) for k in range(3)]
    yield attempt(compile(lambda x: torch.tensor(x, requires_grad=True)), np.arange(3))
    yield attempt(compile(lambda x: torch.tensor(x, torch.float32)), np.ones(3))


def assign(array, index, tensor):
    array[index] = tensor
    return array


@pytest.mark.parametrize("target", ["float32", "float64", "int64", "uint8", "bool"])
@pytest.mark.parametrize("source", [torch.float32, torch.float64, torch.int64, torch.bool])
@same_as_eager
def test_a_tensor_is_assigned_as_numpy_takes_it(compile, target, source):
    indices = 1, (1, 2), (1, 2, ...), (0, slice(1, 3)), ([0, 1], 0), np.array([True, False])
    for index, shape in itertools.product(indices, [(), (1,), (1, 1), (2,), (1, 3)]):
        compiled = compile(lambda *arguments: assign(*arguments))
        for value in 2.5, -300.0, 1e18, float("inf"):
            tensor = torch.full(shape, value, dtype=torch.float64).to(source)
            yield warnings_of(compiled, np.zeros((2, 3), target), index, tensor)


@same_as_eager(native=True)
def test_a_buffer_takes_a_networks_results(compile):
    @compile
    def store(values, rows, t, x):
        values[t] += x.sum(0, keepdim=True)
        rows[t] = x * 2

    values, rows = np.ones(4, np.float32), np.zeros((4, 3))
    for t in range(4):
        store(values, rows, t, torch.arange(3.0) + t)
    yield values, rows


@same_as_eager(recordings=2)
def test_flags_that_are_only_handed_on_take_no_recording_for_each_combination(compile):
    compiled = compile(lambda x, *flags: (x + 1, flags))
    for bits in (0, 15, *range(16)):
        _, flags = result = compiled(torch.ones(2), *(np.bool_(bits >> k & 1) for k in range(4)))
        yield result, [flag is np.True_ for flag in flags]


@pytest.mark.parametrize(
    "use",
    [
        lambda x, a, b: x + 1 if a else x - b,
        lambda x, a, b: (a is np.True_, a is b, a is True, a == b, type(a), a & b, ~a, a + b),
        lambda x, a, b: (x * a, x[a], torch.tensor(a), torch.tensor([a, b]), np.array([a, b])),
        lambda x, a, b: (f"{a}", {a: 1, b: 2}, int(a), float(b), a.item(), [1, 2][int(a)]),
    ],
)
@same_as_eager
def test_a_flag_that_varies(compile, use):
    compiled = compile(use)
    for bits in (0, 3, 1, 2, 0, 3):
        yield attempt(compiled, torch.ones(2), np.bool_(bits & 1), np.bool_(bits & 2))
