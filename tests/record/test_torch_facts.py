"""How the installed PyTorch draws random numbers on the CPU, checked against small models.

The native draws are built on these facts. A failure here means that PyTorch changed, or that this
build differs, and names the rule that no longer holds.
"""

import ctypes
import ctypes.util
import math
import os
import platform
import random
import struct
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
import torch
import torch.nn.functional as F

SEED = 1234
HALVES = [torch.float16, torch.bfloat16]
FLOATS = [torch.float32, torch.float64, *HALVES]
LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
f32 = np.float32

needs_avx = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"),
    reason="other kernels fuse and approximate differently",
)


class Words:
    """The words that a generator seeded with SEED gives."""

    def __init__(self):
        self.engine = np.random.RandomState(SEED)

    def take(self, count):
        return self.engine.randint(2**32, size=count, dtype=np.uint32).astype(np.uint64)

    def pairs(self, count):
        words = self.take(2 * count)
        return words[0::2] << np.uint64(32) | words[1::2]

    def u24(self, count):
        return (self.take(count) % 2**24 / 2**24).astype(f32)

    def u53(self, count):
        return self.pairs(count) % 2**53 / 2**53

    def assert_in_step(self):
        """PyTorch has taken just as many words as the model."""
        _, words, position, *_ = self.engine.get_state()
        state = State()
        assert (state.words, 625 - state.left) == (words.tolist(), position)


class State:
    """The fields of the global generator's get_state()."""

    def __init__(self):
        fields = struct.unpack("<QiiQ624Qdddi4xfB3x", torch.get_rng_state().numpy().tobytes())
        self.seed, self.left, self.seeded, self.next = fields[:4]
        self.words = list(fields[4:628])
        self.unused = (fields[628], fields[630])
        self.double_normal = (fields[629], fields[631])
        self.float_normal = fields[632:]


@pytest.fixture
def words():
    """Seeds PyTorch and the model alike, and afterwards compares how far each has come."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(SEED)
        model = Words()
        yield model
        model.assert_in_step()


def fma64(a, b, c):
    return np.array([float(Fraction(x) * Fraction(b) + Fraction(c)) for x in a])


def fma32(a, b, c):
    """The product is exact in f64. Rounding the sum to odd makes the second rounding harmless."""
    product, term = np.float64(f32(a)) * np.float64(f32(b)), np.float64(f32(c))
    total = product + term
    kept = total - product
    error = (product - (total - kept)) + (term - kept)
    needs_odd = (error != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(needs_odd, np.nextafter(total, np.copysign(np.inf, error)), total).astype(f32)


def sincos(angle):
    sine, cosine = ctypes.c_double(), ctypes.c_double()
    LIBM.sincos(ctypes.c_double(angle), ctypes.byref(sine), ctypes.byref(cosine))
    return sine.value, cosine.value


def cast(values, dtype):
    """f64 reaches the 16-bit floats through f32."""
    tensor = torch.from_numpy(np.array(values, dtype=np.float64))
    return tensor if dtype == torch.float64 else tensor.float().to(dtype)


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype
    assert [x.hex() for x in actual.flatten().tolist()] == [
        x.hex() for x in expected.flatten().tolist()
    ]


def in_memory_order(tensor):
    return tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True)).flatten()


def test_state_after_seeding(words):
    torch.manual_seed(SEED + 2**40)
    state = State()
    assert (state.seed, state.left, state.seeded, state.next) == (SEED + 2**40, 1, 1, 0)
    assert (state.unused, state.double_normal, state.float_normal) == ((0, 0), (0, 0), (0, 0))
    with pytest.raises(RuntimeError):
        torch.set_rng_state(torch.get_rng_state()[:5048])


@pytest.mark.parametrize("count", [1, 623, 624, 625, 1248])
def test_twist_is_lazy(words, count):
    torch.rand(count)
    words.take(count)
    position = (count - 1) % 624 + 1
    assert (State().next, State().left) == (position, 625 - position)


def test_cached_normal_survives_other_draws(words):
    torch.randn(1, dtype=torch.float16)
    cached = standard_serial_normals(words, 2)[1]
    torch.rand(3)
    torch.randn(16)
    words.take(19)
    assert (State().double_normal, State().float_normal) == ((cached, 1), (0, 0))
    assert torch.randn(1, dtype=torch.float64).item() == cached
    assert State().double_normal == (0, 0)


def test_python_generator():
    generator, engine = random.Random(SEED), np.random.RandomState([SEED])
    assert generator.getstate() == (3, (*engine.get_state()[1].tolist(), 624), None)
    w = engine.randint(2**32, size=8, dtype=np.uint32).tolist()
    units = [((w[i] >> 5) * 2**26 + (w[i + 1] >> 6)) / 2**53 for i in (0, 2)]
    assert generator.random() == units[0]
    assert generator.uniform(-0.3, 1.9) == -0.3 + (1.9 + 0.3) * units[1]
    assert generator.getrandbits(64) == w[5] << 32 | w[4]
    assert generator.getrandbits(5) == w[6] >> 27
    generator.gauss()
    _, state, cached = generator.getstate()
    assert (state[-1], cached) == (11, generator.gauss())


@needs_avx
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("low", "high"), [(0, 1), (-3.1, 2.7), (1000, 1000.001)])
def test_uniform(words, dtype, low, high):
    if dtype == torch.float64:
        values = fma64(words.u53(3000), high - low, low)
    else:
        values = fma32(words.u24(3000), f32(high) - f32(low), low)
    expected = cast(values, dtype)
    expected[expected == cast(high, dtype)] = cast(low, dtype)
    assert_same_bits(torch.empty(3000, dtype=dtype).uniform_(low, high), expected)


def horner(x, coefficients):
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = fma32(total, x, coefficient)
    return total


# fmt: off
LOG_SERIES = [7.0376836292e-2, -1.1514610310e-1, 1.1676998740e-1, -1.2420140846e-1, 1.4249322787e-1,
              -1.6668057665e-1, 2.0000714765e-1, -2.4999993993e-1, 3.3333331174e-1]
# fmt: on
SINE_SERIES = [-1.9515295891e-4, 8.3321608736e-3, -1.6666654611e-1]
COSINE_SERIES = [2.443315711809948e-5, -1.388731625493765e-3, 4.166664568298827e-2]
EIGHTH_TURN = [0.78515625, 2.4187564849853515625e-4, 3.77489497744594108e-8]


def vector_log(value):
    mantissa, power = np.frexp(value)
    small = mantissa < f32(0.707106781186547524)
    x, power = mantissa - f32(1) + mantissa * small, (power - small).astype(f32)
    rest = fma32(horner(x, LOG_SERIES) * x, x * x, power * f32(-2.12194440e-4))
    return fma32(power, 0.693359375, x + fma32(x * x, -0.5, rest))


def vector_sincos(x):
    octant = ((x * f32(1.27323954473516)).astype(np.int32) + 1) & ~1
    for part in EIGHTH_TURN:
        x = fma32(octant, -part, x)
    square = x * x
    odd = fma32(horner(square, SINE_SERIES) * square, x, x)
    even = fma32(horner(square, COSINE_SERIES) * square, square, square * f32(-0.5)) + f32(1)
    sine, cosine = np.where(octant & 2, even, odd), np.where(octant & 2, odd, even)
    return np.where(octant & 4, -sine, sine), np.where((octant + 2) & 4, -cosine, cosine)


def normal_groups(words, groups, dtype, mean, std):
    if dtype == torch.float64:
        units = words.u53(16 * groups).reshape(groups, 2, 8)
        radius = np.sqrt(-2 * np.vectorize(math.log)(1 - units[:, 0]))
        sine, cosine = np.vectorize(sincos)(2 * math.pi * units[:, 1])
    else:
        units = words.u24(16 * groups).reshape(groups, 2, 8)
        radius = np.sqrt(f32(-2) * vector_log(f32(1) - units[:, 0]))
        sine, cosine = vector_sincos(f32(2 * math.pi) * units[:, 1])
    fma = fma64 if dtype == torch.float64 else fma32
    return fma(np.hstack([radius * cosine, radius * sine]).ravel(), std, mean)


def block_normals(words, count, dtype, mean=0.0, std=1.0):
    values = normal_groups(words, count // 16, dtype, mean, std)
    if count % 16:
        words.take(0 if dtype in HALVES else count % 16 * dtype.itemsize // 4)
        values = np.concatenate([values[: count - 16], normal_groups(words, 1, dtype, mean, std)])
    return cast(values, dtype)


def standard_serial_normals(words, count):
    values = []
    for turns, unit in words.u53(count + count % 2).reshape(-1, 2):
        radius = math.sqrt(-2 * math.log1p(-unit))
        sine, cosine = sincos(2 * math.pi * turns)
        values += [radius * cosine, radius * sine]
    return values[:count]


@needs_avx
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("count", [16, 17, 47, 20000])
def test_block_normal(words, dtype, count):
    actual = torch.empty(count, dtype=dtype).normal_(0.5, 1.7)
    assert_same_bits(actual, block_normals(words, count, dtype, 0.5, 1.7))


@needs_avx
@pytest.mark.parametrize("dtype", FLOATS)
def test_serial_normal_when_short_or_not_contiguous(words, dtype):
    short = torch.empty(15, dtype=dtype).normal_(0.5, 1.7)
    strided = torch.empty(2000, dtype=dtype)[::2].normal_(0.5, 1.7)
    expected = fma64(standard_serial_normals(words, 1015), 1.7, 0.5)
    assert_same_bits(torch.cat([short, strided]), cast(expected, dtype))


@needs_avx
def test_normal_with_tensor_parameters(words):
    mean, std = torch.linspace(-1, 1, 64).view(8, 8).t(), torch.linspace(1, 2, 64).view(8, 8).t()
    actual = torch.normal(mean, std)
    assert actual.is_contiguous()
    assert_same_bits(actual, block_normals(words, 64, torch.float32).view(8, 8) * std + mean)
    scaled = block_normals(words, 64, torch.float32, std=1.7).view(8, 8)
    assert_same_bits(torch.normal(mean, 1.7), scaled + mean)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float64])
@pytest.mark.parametrize("span", [1, 7, 2**28 - 1, 2**28, 2**31 - 1])
def test_randint(words, dtype, span):
    drawn = words.take(50) if span < 2**28 else words.pairs(50)
    expected = [x % span - 3 for x in drawn.tolist()]
    assert torch.randint(-3, span - 3, (50,), dtype=dtype).tolist() == expected


@pytest.mark.parametrize(
    ("dtype", "modulus"),
    [
        (torch.bool, 2),
        (torch.uint8, 2**8),
        (torch.int8, 2**7),
        (torch.int32, 2**31),
        (torch.int64, 2**63),
        (torch.float32, 2**24 + 1),
        (torch.float64, 2**53 + 1),
        (torch.float16, 2**11 + 1),
        (torch.bfloat16, 2**8 + 1),
    ],
)
def test_random_without_bounds(words, dtype, modulus):
    drawn = words.pairs(50) if dtype.itemsize == 8 else words.take(50)
    assert torch.empty(50, dtype=dtype).random_().tolist() == [x % modulus for x in drawn.tolist()]


@pytest.mark.parametrize("dtype", FLOATS)
def test_bernoulli_of_a_tensor_is_row_major(words, dtype):
    p = torch.linspace(0, 1, 200).to(dtype).view(10, 20).t()
    units = words.u53(200) if dtype == torch.float64 else words.u24(200)
    actual = torch.bernoulli(p)
    assert actual.is_contiguous()
    assert torch.equal(actual.bool(), cast(units, torch.float64).view(20, 10) < p.double())


def test_bad_probability_raises_after_the_earlier_draws(words):
    with pytest.raises(RuntimeError):
        torch.bernoulli(torch.tensor([0.5, 0.5, 0.5, 2.0, 0.5]))
    words.take(3)


@pytest.mark.parametrize("p", [0.0, 0.3, 1.0])
def test_bernoulli_of_a_number(words, p):
    assert torch.empty(200).bernoulli_(p).tolist() == (words.u53(200) < p).tolist()
    actual = torch.bernoulli(torch.empty(10, 20).t(), p)
    assert actual.is_contiguous()
    assert actual.flatten().tolist() == (words.u53(200) < p).tolist()


@pytest.mark.parametrize("dtype", FLOATS)
def test_dropout(words, dtype):
    x = torch.linspace(-3, 3, 200).to(dtype)
    mask = cast(words.u53(200) < 1 - 0.15, dtype)
    assert_same_bits(F.dropout(x, 0.15), x * (mask / (1 - 0.15)))


def test_native_dropout_rounds_its_scale_once(words):
    output, mask = torch.native_dropout(torch.ones(200), 0.15, True)
    assert mask.tolist() == (words.u53(200) < 1 - 0.15).tolist()
    assert output.max().item() == f32(1 / (1 - 0.15)) != f32(1) / f32(1 - 0.15)


def attend_with_dropout(x):
    return F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)


WORD_COUNTS = {
    "dropout of nothing": (lambda x: F.dropout(x, 0.0), 0),
    "dropout of everything": (lambda x: F.dropout(x, 1.0), 0),
    "dropout in eval": (lambda x: F.dropout(x, 0.5, training=False), 0),
    "native_dropout of nothing": (lambda x: torch.native_dropout(x, 0.0, True), 240),
    "native_dropout of everything": (lambda x: torch.native_dropout(x, 1.0, True), 240),
    "dropout2d": (lambda x: F.dropout2d(x, 0.5), 2 * 2 * 3),
    "attention": (attend_with_dropout, 2 * 2 * 3 * 4 * 4),
    "cauchy": (lambda x: x.cauchy_(), 240),
    "geometric": (lambda x: x.geometric_(0.3), 240),
    "log_normal": (lambda x: x.log_normal_(), 240),
}


@pytest.mark.parametrize(("draw", "count"), WORD_COUNTS.values(), ids=WORD_COUNTS)
def test_word_count(words, draw, count):
    draw(torch.ones(2, 3, 4, 5))
    words.take(count)


def exponentials(words, count, dtype, rate=1.0):
    return cast([-1 / rate * math.log1p(-unit) for unit in words.u53(count)], dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_exponential(words, dtype):
    actual = torch.empty(500, dtype=dtype).exponential_(0.37)
    assert_same_bits(actual, exponentials(words, 500, dtype, 0.37))


@pytest.mark.parametrize(("count", "replacement"), [(1, True), (1, False), (5, False)])
def test_multinomial_races_exponentials(words, count, replacement):
    p = torch.linspace(0.1, 2, 200).view(10, 20)
    expected = (p / exponentials(words, 200, torch.float32).view(10, 20)).topk(count).indices
    assert torch.equal(torch.multinomial(p, count, replacement), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_multinomial_with_replacement_searches_a_running_sum(words, dtype):
    p = torch.linspace(0.1, 2, 100000, dtype=dtype).view(2, -1)
    sums = np.add.accumulate(p.numpy(), axis=1)
    expected = [np.searchsorted(row / row[-1], words.u53(500)).tolist() for row in sums]
    assert torch.multinomial(p, 500, True).tolist() == expected


@pytest.mark.parametrize("count", [0, 1, 2, 1000])
def test_randperm(words, count):
    items = list(range(count))
    for i, word in enumerate(words.take(max(count - 1, 0)).tolist()):
        other = i + word % (count - i)
        items[i], items[other] = items[other], items[i]
    assert torch.randperm(count).tolist() == items


LAYOUTS = {
    "transposed": lambda: torch.ones(6, 8).t(),
    "with gaps": lambda: torch.ones(12, 16)[::2, ::2].t(),
    "channels last": lambda: torch.ones(2, 2, 3, 4).to(memory_format=torch.channels_last),
}


@pytest.mark.parametrize("make", LAYOUTS.values(), ids=LAYOUTS)
def test_draws_fill_in_memory_order(words, make):
    x = make()
    assert in_memory_order(torch.rand_like(x)).tolist() == words.u24(48).tolist()
    serial = cast(standard_serial_normals(words, 48), torch.float32)
    assert_same_bits(in_memory_order(torch.randn_like(x)), serial)
    assert in_memory_order(F.dropout(x, 0.5)).tolist() == (2 * (words.u53(48) < 0.5)).tolist()
    assert in_memory_order(x.uniform_()).tolist() == words.u24(48).tolist()


def test_like_keeps_the_order_of_strides_and_closes_gaps():
    assert torch.empty_like(LAYOUTS["with gaps"]()).stride() == (1, 8)
    assert torch.empty_like(LAYOUTS["channels last"]()).stride() == (24, 1, 8, 2)
    assert torch.empty_like(torch.ones(8).expand(6, 8)).is_contiguous()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other CPUs can convert in one step")
@pytest.mark.parametrize("dtype", HALVES)
def test_f64_rounds_twice_on_its_way_to_half(dtype):
    above_tie = 1 + torch.finfo(dtype).eps / 2 + 2**-40
    assert torch.tensor(above_tie, dtype=torch.float64).to(dtype).item() == 1


def large_draws():
    generator, x = torch.Generator().manual_seed(SEED), torch.empty(100003)
    fills = [torch.Tensor.uniform_, torch.Tensor.normal_, torch.Tensor.exponential_]
    drawn = [fill(x.clone(), generator=generator) for fill in fills]
    drawn.append(x.bernoulli_(0.3, generator=generator))
    drawn.append(torch.multinomial(drawn[0], 100, generator=generator))
    drawn.append(torch.randperm(len(x), generator=generator))
    return torch.cat(drawn)


def test_thread_count_changes_no_draw():
    usual, threads = large_draws(), torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert torch.equal(large_draws(), usual)
    finally:
        torch.set_num_threads(threads)


@needs_avx
@pytest.mark.parametrize(("level", "same_bits"), [("avx2", True), ("default", False)])
def test_only_the_default_kernel_level_changes_bits(words, level, same_bits):
    script = f"import torch; torch.manual_seed({SEED}); print(*torch.randn(320).tolist())"
    environment = {**os.environ, "ATEN_CPU_CAPABILITY": level}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment)
    theirs, ours = torch.tensor([float(x) for x in printed.split()]), torch.randn(320)
    words.take(320)
    torch.testing.assert_close(theirs, ours)
    assert torch.equal(theirs, ours) == same_bits
