"""Random calls of PyTorch's public functions and modules, recorded with some values and replayed
with others of the same shapes. Programs run on PyTorch's operators, so they match to the bit.
"""

import functools
import itertools
import random
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

import rushlight
from against_eager import assert_same_tree, close, copy_of, describe, same_bits
from other_calls import FUNCTIONS, MODULES

MODES = "plain gradients dynamic numbers_in_tensors inference autocast inference_autocast".split()
UNSPECIFIED = ("empty", "new_empty", "resize", "jiterator")
# Eager reads or writes out of bounds unless their integers are consistent with each other.
TRUSTS_INTEGERS = ("embedding_bag", "_segment_reduce", "ldl_solve", "_unsafe", "max_unpool")
SAMPLES_CONSIDERED = 40
# With gradients these round otherwise: an LSTM is unrolled, a host call's matmul does not know that
# gradients are wanted, and PyTorch has other formulas for the backward of products under a mode.
# Where several results lead back to one tensor, their gradients may be added in another order.
# Eager's own least squares by `gelsy` rounds differently from call to call.
ROUNDS_OTHERWISE = (
    "ModuleInfo nn.LSTM",
    "linear_with_wider_bias",
    "OpInfo prod",
    "OpInfo cumprod",
    "OpInfo gradient",
    "OpInfo svd_lowrank",
    "OpInfo linalg_lstsq",
    "OpInfo linalg_lstsq_grad_oriented",
)


@dataclass
class Program:
    name: str
    mode: str
    build: Callable  # gives a function or a module, alike each time
    calls: list  # of (args, kwargs)

    def __str__(self):
        return f"{self.name} in mode {self.mode}, called with {describe(self.calls[0])}"


def is_dense(value):
    return torch.is_tensor(value) and value.layout == torch.strided and not value._is_zerotensor()


def form_of(value):
    return (value.dtype, value.shape, value.stride()) if is_dense(value) else None


def with_other_values(first, second, shuffles):
    """The first arguments with the second's tensors. Integers that stayed the same are shuffled."""
    leaves, structure = tree_flatten(first)
    others = tree_leaves(second)
    if list(map(form_of, leaves)) != list(map(form_of, others)):
        others = copy_of(leaves)
    for k, (leaf, other) in enumerate(zip(leaves, others, strict=True)):
        if not is_dense(leaf):
            others[k] = leaf
        elif (
            shuffles and not leaf.is_floating_point() and leaf.is_contiguous() and leaf.equal(other)
        ):
            others[k] = leaf.flatten()[torch.randperm(leaf.numel())].view(leaf.shape)
    return tree_unflatten(others, structure)


def calls_from(samples, choose, shuffles=True):
    """Three calls like one of those that `samples` gives, which draws anew each time."""
    rounds = [list(itertools.islice(samples(), SAMPLES_CONSIDERED)) for _ in range(3)]
    place = choose.randrange(min(map(len, rounds)) or 1)
    calls = [arguments[place] for arguments in rounds if arguments]
    if not calls or any(torch.is_tensor(x) and not is_dense(x) for x in tree_leaves(calls)):
        return []
    return [calls[0], *(with_other_values(calls[0], call, shuffles) for call in calls[1:])]


def from_operator(op, mode, choose):
    dtypes = [torch.float32] * 3 + [torch.float64, torch.int64, torch.bfloat16, torch.complex64]
    dtypes = [dtype for dtype in dtypes if dtype in op.supported_dtypes("cpu")]
    dtype = choose.choice(dtypes or sorted(op.supported_dtypes("cpu"), key=str))
    variants = [op.op, op.op, op.method_variant, *(alias.op for alias in op.aliases)]
    variants += [] if mode == "gradients" else [op.inplace_variant]
    function = choose.choice([variant for variant in variants if variant])

    def samples():
        for sample in op.sample_inputs_func(op, "cpu", dtype, False):
            yield (sample.input, *sample.args), sample.kwargs

    shuffles = not any(part in op.name for part in TRUSTS_INTEGERS)
    return lambda: function, calls_from(samples, choose, shuffles)


def from_module(info, mode, choose):
    training, made = choose.random() < 0.5, []

    def samples():
        for sample in info.module_inputs_func(info, "cpu", torch.float32, False, training):
            if sample.forward_input:
                made.append(sample.constructor_input)
                yield sample.forward_input.args, sample.forward_input.kwargs

    state = choose.getstate()
    count = len(list(itertools.islice(samples(), SAMPLES_CONSIDERED)))
    calls = calls_from(samples, choose)
    choose.setstate(state)  # so that the constructor's arguments are those of the same sample
    given = made[choose.randrange(count)] if calls else None

    def build():
        args, kwargs = copy_of((given.args, given.kwargs))
        return info.module_cls(*args, **kwargs).train(training)

    return build, calls


def from_table(row, is_module, mode, choose):
    function, *makers = row
    calls = [(tuple(make() for make in makers), {}) for _ in range(3)]
    return function if is_module else lambda: function, calls


SOURCES = {
    **{name: functools.partial(from_table, row, False) for name, row in FUNCTIONS.items()},
    **{name: functools.partial(from_table, row, True) for name, row in MODULES.items()},
    **{f"ModuleInfo {info.name}": functools.partial(from_module, info) for info in module_db},
    **{
        f"OpInfo {op.formatted_name}": functools.partial(from_operator, op)
        for op in database.op_db
        if op.supported_dtypes("cpu") and not op.name.startswith(UNSPECIFIED)
    },
}


def with_number_in_tensor(calls, choose):
    """One integer argument becomes a tensor, whose value is one less on the second call."""
    places = [k for k, x in enumerate(tree_leaves(calls[0])) if type(x) is int and abs(x) < 99]
    if not places:
        return calls
    place, changed = choose.choice(places), []
    for turn, call in enumerate(calls):
        leaves, structure = tree_flatten(call)
        leaves[place] = torch.tensor(leaves[place] - (turn == 1 and leaves[place] > 1))
        changed.append(tree_unflatten(leaves, structure))
    return changed


def generate(seed, name=None, mode=None):
    """Consecutive seeds go through every callable, and then again in other modes."""
    choose = random.Random(seed)
    turn, place = divmod(seed, len(SOURCES))
    name = name or list(SOURCES)[place]
    mode = mode or MODES[(turn + place) % len(MODES)]
    torch.manual_seed(seed)
    random.seed(seed)
    with warnings.catch_warnings(action="ignore"):
        build, calls = SOURCES[name](mode, choose)
    if mode == "numbers_in_tensors" and calls and not any(x in name for x in TRUSTS_INTEGERS):
        calls = with_number_in_tensor(calls, choose)
    return Program(name, mode, build, calls)


def needing_gradients(value):
    differentiable = is_dense(value) and (value.is_floating_point() or value.is_complex())
    return value.requires_grad_() if differentiable else value


def gradients_of(result, leaves):
    roots = [x for x in tree_leaves(result) if is_dense(x) and x.requires_grad]
    weights = [(torch.arange(x.numel()) % 7 / 4 - 0.6).view(x.shape).to(x.dtype) for x in roots]
    leaves = [x for x in leaves if is_dense(x) and x.requires_grad]
    return torch.autograd.grad(roots, leaves, weights, allow_unused=True) if roots else ()


def observe(function, module, program, turn):
    """All that a caller can see of one call."""
    args, kwargs = arguments = copy_of(program.calls[turn])
    if program.mode == "gradients":
        tree_map(needing_gradients, arguments)
    seen = {"error": None, "result": None, "gradients": None}
    torch.manual_seed(turn)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            with (
                torch.inference_mode("inference" in program.mode),
                torch.autocast("cpu", enabled="autocast" in program.mode),
            ):
                seen["result"] = function(args, kwargs)
            given = list(caught)
            if program.mode == "gradients":
                leaves = [*tree_leaves(arguments), *module.parameters()]
                seen["gradients"] = gradients_of(seen["result"], leaves)
        except Exception as error:
            seen["error"], given = type(error), []
    seen["warnings"] = [
        (w.category, str(w.message)) for w in given if w.category is not rushlight.FallbackWarning
    ]
    seen["arguments"], seen["generator"] = arguments, torch.get_rng_state()
    state = [x for x in module.state_dict().values() if not torch.nn.parameter.is_lazy(x)]
    seen["state"] = [x.clone() for x in state]
    return tree_map(comparable, seen)


def comparable(value):
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach().resolve_conj().resolve_neg().to_dense()
    value = copy_of(value) if is_dense(value) else value.clone()
    return torch.view_as_real(value) if value.is_complex() else value


def play(program, compile):
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        callee = program.build()
    module = callee if isinstance(callee, torch.nn.Module) else torch.nn.Module()
    function = compile(lambda args, kwargs: callee(*args, **kwargs))
    # OpInfo wraps each random operator to seed it, which would hide the generator's state.
    with mock.patch.object(database, "wrapper_set_seed", call_unseeded):
        return function, [observe(function, module, program, k) for k in range(len(program.calls))]


def call_unseeded(function, *args, **kwargs):
    return function(*args, **kwargs)


def run(program):
    """Gives the first difference from eager or None, and whether any call ran as a program."""
    play(program, lambda function: function)  # which uses up the warnings that come only once
    _, expected = play(program, lambda function: function)
    dynamic = True if program.mode == "dynamic" else None
    compile = functools.partial(rushlight.compile, backend="eager", dynamic=dynamic)
    compiled, actual = play(program, compile)
    captured = rushlight.stats(compiled).eager_calls < len(program.calls)
    compare = close if program.name in ROUNDS_OTHERWISE else same_bits
    for turn, (ours, eagers) in enumerate(zip(actual, expected, strict=True)):
        for aspect in eagers:
            try:
                assert_same_tree(ours[aspect], eagers[aspect], compare)
            except AssertionError as failure:
                return f"call {turn} of {program} differs in its {aspect}: {failure}", captured
    return None, captured
