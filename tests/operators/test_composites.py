"""What PyTorch's C++ does out of the dispatcher's sight: to memory, and under a mode."""

import collections

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import rnn

import rushlight
from helpers import attempt, ramp, same_as_eager
from rushlight._operators._schemas import describe


def batches(count):
    for _ in range(count):
        size, longest = torch.randint(2, 9, (2,)).tolist()
        yield torch.randn(longest, size, 4), torch.randint(1, longest + 1, (size,))


def encoder(layers):
    def encode(x, lengths):
        packed, last = layers(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        states, counts = rnn.pad_packed_sequence(packed)
        return states.sum(0) / counts[:, None], last

    return encode


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@same_as_eager(exact=False, recordings=12)
def test_packed_sequences_of_any_lengths_are_one_program(compile, kind):
    encode = compile(encoder(kind(4, 3, bidirectional=True).requires_grad_(False)))
    for batch in batches(100):
        yield encode(*batch)


@pytest.mark.parametrize("inside", [True, False], ids=["whole_step", "forward"])
@same_as_eager(exact=False, recordings=16)
def test_training_on_packed_sequences_repeats_the_dropout(compile, inside):
    layers = nn.LSTM(4, 3, num_layers=2, dropout=0.3)
    scale = torch.ones(4, requires_grad=True)
    encode = encoder(layers) if inside else compile(encoder(layers))

    def step(x, lengths):
        encode(x * scale, lengths)[0].square().sum().backward()

    step = compile(step) if inside else step
    for x, lengths in batches(100):
        layers.zero_grad()
        scale.grad = None
        step(x, lengths)
        yield scale.grad, [weight.grad for weight in layers.parameters()]


@pytest.mark.parametrize("inside", [True, False], ids=["whole_step", "forward"])
@same_as_eager(exact=False)
def test_second_derivatives_pass_through_a_packed_sequence(compile, inside):
    layers = nn.GRU(4, 3)
    encode = encoder(layers) if inside else compile(encoder(layers))

    def penalty(x, lengths):
        (slope,) = torch.autograd.grad(encode(x, lengths)[0].sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), layers.weight_hh_l0)

    penalty = compile(penalty) if inside else penalty
    for x, lengths in batches(3):
        yield penalty(x.requires_grad_(), lengths)


@same_as_eager
def test_sobol_points(compile):
    engine = torch.quasirandom.SobolEngine(3, scramble=True, seed=5)
    draw = compile(lambda: (engine.fast_forward(2).draw(3), engine.quasi))
    for _ in range(4):
        yield draw()


@same_as_eager(recordings=2, native=True)
def test_splitting_by_a_tensor_takes_any_places(compile):
    split = compile(lambda x, places: [part * 2 for part in x.tensor_split(places, dim=1)])
    for places in ([2, 5], [3, 7], [4, 6], [2, 4]):
        yield split(ramp(2, 10), torch.tensor(places))


@same_as_eager(recordings=1, native=True)
def test_tensors_inside_sequences_are_read_on_each_call(compile):
    def gather(x):
        best, worst = x[0].argmax(), x[0].argmin()
        x[[1, 0], (worst, best)] = 7.0
        window = collections.deque([x[0, 0], 1.5])
        return x[:, [best, worst]], torch.tensor(window), x.new(collections.UserList([best, 2]))

    gather = compile(gather)
    for _ in range(4):
        yield gather(torch.randn(2, 5))


@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
@same_as_eager(may_fall_back=True)
def test_an_object_that_hides_a_tensor_in_a_literal_falls_back(compile):
    class Reading:
        def __init__(self, tensor):
            self.tensor = tensor

        def __float__(self):
            return self.tensor.tolist()

    convert = compile(lambda x: torch.tensor([Reading(x.sum())], dtype=torch.float32))
    from_array = compile(lambda x: torch.tensor([x.numpy()]))
    for _ in range(3):
        yield convert(torch.randn(3)), from_array(torch.randn(3))


@same_as_eager(native=True)
def test_max_pool1d_without_gradients_is_contiguous(compile):
    yield compile(lambda x: F.max_pool1d(x.transpose(1, 2), 2))(torch.randn(2, 8, 6))


@same_as_eager
def test_singular_values_alone_come_from_eagers_routine(compile):
    def spectra(x):
        return torch.linalg.svdvals(x), torch.linalg.eigvalsh(x), torch.linalg.matrix_norm(x, 2)

    yield compile(spectra)(torch.randn(30, 30))


@pytest.mark.parametrize("inference", [True, False])
@same_as_eager
def test_autocast_acts_inside_operators_that_it_does_not_know(compile, inference):
    def products(x):
        with torch.autocast("cpu"):
            return torch.linalg.multi_dot([x, x, x]), F.bilinear(x, x, x.expand(3, 3, 3))

    with torch.inference_mode(inference):
        yield compile(products, backend="eager", dynamic=True)(torch.randn(3, 3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16, torch.bool])
@same_as_eager
def test_deterministic_mode_fills_new_memory(compile, dtype):
    def blanks(x):
        return torch.empty_like(x), x.new_empty(5), x.new_empty(0).resize_(3)

    torch.use_deterministic_algorithms(True)
    try:
        yield compile(blanks)(torch.zeros(4, dtype=dtype))
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="module")
def library():
    def add_through_memory(x):
        x.numpy()[:] += 1
        return x * 2

    with torch.library._scoped_library("hidden", "DEF") as library:
        for schema, kernel in (
            ("linear(Tensor x) -> Tensor", lambda x: torch.tensor(x.tolist()[::-1])),
            ("inferred(Tensor _0) -> Tensor", add_through_memory),
            ("tail(Tensor x) -> Tensor", lambda x: x[x.tolist()[0] :]),
        ):
            library.impl(library.define(schema), kernel, "CompositeImplicitAutograd")
        yield torch.ops.hidden


@pytest.mark.parametrize("inference", [True, False])
@same_as_eager(recordings=4)
def test_a_librarys_composite_is_a_call_into_python(compile, library, inference):
    call = compile(
        lambda x: (library.linear(x), library.inferred.default(x), library.tail(x.long() * 0))
    )
    for _ in range(3):
        x = torch.randn(3)
        with torch.inference_mode(inference):
            yield call(x), x


def test_what_cannot_be_one_host_call_is_refused():
    x = torch.tensor([1, 2, 3])
    for function, argument, reason in (
        (torch.ops.aten.Int, x[0], "may reach a tensor"),
        (torch.ops.aten.sym_storage_offset, x, "place in memory"),
    ):
        with pytest.raises(rushlight.CaptureError, match=reason):
            rushlight.compile(function, fullgraph=True)(argument)


@pytest.mark.parametrize("wraps", [False, True])
@same_as_eager
def test_an_input_that_the_host_has_written_is_read_afterwards(compile, wraps):
    write = rushlight.wrap(lambda x: x.erfinv_()) if wraps else torch.Tensor.erfinv_
    read = compile(lambda x: write(x).item())
    for value in (0.5, 0.25):
        yield read(torch.tensor(value))


@same_as_eager
def test_invalid_lengths_raise_as_in_eager(compile):
    pack = compile(lambda x, lengths: rnn.pack_padded_sequence(x, lengths).data)
    for lengths in ([3, 2], [2, 3], [3, 0], [3, 1]):
        yield attempt(pack, ramp(3, 2), torch.tensor(lengths))


def test_every_operator_that_updates_statistics_has_them_saved():
    """Their schemas declare no write, and most of them run only on a GPU."""
    for name in (
        "cudnn_batch_norm miopen_batch_norm batch_norm_gather_stats "
        "batch_norm_gather_stats_with_counts batch_norm_update_stats native_batch_norm"
    ).split():
        parameters = describe(getattr(torch.ops.aten, name).default).parameters
        assert [p.name for p in parameters if p.written_undeclared] == [
            "running_mean",
            "running_var",
        ]


@same_as_eager(recordings=8)
def test_a_list_of_sequences_of_any_lengths_is_packed(compile):
    pack = compile(lambda parts: rnn.pack_sequence(parts, enforce_sorted=False))
    for _ in range(40):
        yield tuple(pack([torch.randn(int(n), 3) for n in torch.randint(2, 40, (3,))]))
