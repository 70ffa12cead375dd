"""torch.func and forward-mode AD inside a compiled function."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import func, nn
from torch.autograd import forward_ad

import rushlight
from helpers import attempt, fallbacks, ramp, same_as_eager


def motion(state):
    return torch.stack([state[0] + 0.1 * state[1], state[1] * state[2].cos(), state.prod()])


def energy(x):
    return (x.sin() * x.roll(1)).sum() + 0.5 * (x**2).sum()


def dual(x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(motion(forward_ad.make_dual(x, x.cos())) * 2))


def pulled_back(x):
    result, pull = func.vjp(motion, x)
    return result, pull(x.flip(0))


def branching(x):
    return (x.exp() if x.sum() > 0 else x.cos()).sum()


def iterated(x):
    for _ in range(70):
        x = x - 0.01 * x.sin()
    return x.sum()


def written(x):
    y = x.clone()
    y[0] = x[1] * x[2]
    return y.mul_(x).sum()


TABLE = ramp(3, 3)

TRANSFORMS = {
    "grad": func.grad(energy),
    "grad_and_value": func.grad_and_value(lambda x: (energy(x), x * 2), has_aux=True),
    "vjp": pulled_back,
    "jvp": lambda x: func.jvp(motion, (x,), (x.exp(),)),
    "jacrev": func.jacrev(motion),
    "jacrev_in_chunks": func.jacrev(motion, chunk_size=2),
    "jacfwd": func.jacfwd(motion),
    "hessian": func.hessian(energy),
    "jacrev_of_jacfwd": func.jacrev(func.jacfwd(motion)),
    "jacfwd_of_jacfwd": func.jacfwd(func.jacfwd(energy)),
    "grad_of_grad": func.grad(lambda x: func.grad(energy)(x).square().sum()),
    "grad_of_vmap": func.grad(lambda x: func.vmap(energy)(TABLE * x).sum()),
    "vmap_of_grad": lambda x: func.vmap(func.grad(energy))(TABLE * x),
    "vmap_of_vmap": lambda x: func.vmap(func.vmap(torch.atan2, (0, None)), (None, 0))(x, -x),
    "vmap_by_columns": lambda x: func.vmap(motion, 1, 1)(TABLE + x),
    "vmap_in_chunks": lambda x: func.vmap(motion, chunk_size=2)(TABLE + x),
    "vmap_of_an_index": lambda x: func.vmap(lambda i: TABLE[i])(x.argsort()),
    "vmap_of_a_constant": func.vmap(lambda _: TABLE),
    "older_tensor_in_jvp": func.jacfwd(lambda x: (TABLE @ x) * TABLE[0] / TABLE[1].exp()),
    "literal": func.grad(lambda x: (x * torch.tensor([1.0, 2.0, 3.0])).square().sum()),
    "number_read": func.grad(lambda x: (x * x.sum().item()).square().sum()),
    "branch": func.grad(branching),
    "loop": func.grad(iterated),
    "writes": func.grad(written),
    "dual_level": dual,
}


@pytest.mark.parametrize("name", TRANSFORMS)
@same_as_eager(exact=False)
def test_a_transform(compile, name):
    compiled = compile(TRANSFORMS[name])
    for sign in (1, -1, 1):
        yield compiled(torch.rand(3) * sign)


@same_as_eager(exact=False)
def test_a_missing_tangent_times_infinity_stays_zero(compile):
    scale = torch.tensor([1.0, 2.0, 3.0])
    compiled = compile(lambda x: func.jvp(lambda x: x * scale, (x,), (torch.ones(3),)))
    for last in (1.0, torch.inf):
        yield compiled(torch.tensor([1.0, 2.0, last]))


@pytest.mark.parametrize("randomness", ["same", "different", "error"])
@same_as_eager(exact=False, may_fall_back=True)
def test_draws_under_vmap(compile, randomness):
    def noisy(x):
        return F.dropout(x, 0.3) + torch.randn(4) * torch.rand_like(x) + torch.randint(5, ())

    compiled = compile(func.vmap(noisy, randomness=randomness))
    for _ in range(3):
        yield attempt(compiled, ramp(6, 4))


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))


@same_as_eager(exact=False, recordings=2)
def test_one_program_for_any_batch(compile):
    model = network().requires_grad_(False)
    compiled = compile(func.vmap(func.grad(lambda x: model(x).square().sum())))
    for batch in (5, 6, 7, 11):
        yield compiled(torch.randn(batch, 4))


@same_as_eager(exact=False)
def test_per_sample_gradients(compile):
    model = network()
    weights = {name: weight.detach() for name, weight in model.named_parameters()}

    def loss(weights, x, label):
        return F.cross_entropy(func.functional_call(model, weights, (x[None],)), label[None])

    compiled = compile(func.vmap(func.grad(loss), (None, 0, 0)))
    for batch in (5, 5, 6):
        yield compiled(weights, torch.randn(batch, 4), torch.randint(3, (batch,))), model


@same_as_eager(exact=False)
def test_training_an_ensemble(compile):
    members = [network() for _ in range(3)]
    weights, base = func.stack_module_state(members)[0], copy.deepcopy(members[0]).to("meta")
    optimizer = torch.optim.SGD(weights.values(), 0.1)

    @compile
    def step(x):
        optimizer.zero_grad()
        func.vmap(lambda own: func.functional_call(base, own, (x,)))(weights).sum().backward()
        optimizer.step()

    for _ in range(3):
        yield step(torch.randn(5, 4)), weights


@pytest.mark.parametrize("transform", [func.grad, func.jacfwd, func.hessian])
@same_as_eager(exact=False)
def test_gradients_through_a_transform(compile, transform):
    model = network()
    compiled = compile(func.vmap(transform(lambda x: model(x).square().sum())))
    for _ in range(3):
        x = torch.randn(5, 4, requires_grad=True)
        compiled(x).square().sum().backward()
        yield model, x.grad


@same_as_eager(exact=False, recordings=2)
def test_a_loop_around_a_transform_rolls(compile):
    @compile
    def sample(x):
        for _ in range(300):
            x = x - 0.01 * func.grad(energy)(x) + 0.1 * torch.randn_like(x)
        return x

    for _ in range(2):
        yield sample(ramp(3))


class Clip(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x.clone()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-0.5, 0.5)


def saving_on_cpu(x):
    with torch.autograd.graph.save_on_cpu():
        return energy(x)


ESCAPED = []

UNUSUAL = {
    "prints": lambda x: print("inside") or energy(x),
    "raises": lambda x: x[5],
    "reads_a_batch": lambda x: x.sum() * x.sum().item(),
    "lists": lambda x: x.sum() * x.tolist()[0],
    "lets_a_wrapper_escape": lambda x: ESCAPED.append(x) or energy(x),
    "overwrites_what_is_saved": lambda x: x.exp().mul_(2).sum(),
    "hooks": saving_on_cpu,
    "custom_function": lambda x: energy(Clip.apply(x)),
    "whole_composite": lambda x: torch.linalg.svdvals(x[:, None] * TABLE).sum(),
}


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("name", UNUSUAL)
@same_as_eager(exact=False, may_fall_back=True)
def test_what_a_transform_cannot_hold_leaves_no_level_open(compile, name, batched):
    gradient = func.grad(UNUSUAL[name])
    compiled = compile(func.vmap(gradient) if batched else gradient)
    ESCAPED.clear()
    for _ in range(2):
        yield attempt(compiled, ramp(2, 3) if batched else ramp(3)), len(ESCAPED)
        assert not torch._C._are_functorch_transforms_active()
        assert torch._C._autograd._saved_tensors_hooks_is_enabled()


def test_a_transform_under_the_callers_hooks_raises_as_in_eager():
    compiled = rushlight.compile(func.grad(energy))
    compiled(ramp(3))
    raises = pytest.raises(RuntimeError, match="saved tensor")
    with torch.autograd.graph.save_on_cpu(), fallbacks(), raises:
        compiled(ramp(3))


@same_as_eager(exact=False, may_fall_back=True)
def test_a_known_program_called_under_a_transform(compile):
    noise = compile(lambda: torch.randn(3) + TABLE[0])
    yield noise()
    for randomness in ("different", "same", "error"):
        yield attempt(func.vmap(lambda x: x + noise(), randomness=randomness), ramp(4, 3))
