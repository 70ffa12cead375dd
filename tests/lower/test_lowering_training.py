"""Optimizer steps, running statistics and the gradients that OpInfo's samples do not reach."""

import pytest
import torch
import torch.nn.functional as F

from against_eager import INF, NAN, check, close, randn


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def tensors(dtype):
    return [randn(8, 16, dtype=dtype), randn(64, dtype=dtype)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("step", [torch._fused_adam_, torch._fused_adamw_], ids=["adam", "adamw"])
@pytest.mark.parametrize(("decay", "amsgrad", "maximize"), [(0.0, False, False), (0.1, True, True)])
def test_fused_adam(dtype, step, decay, amsgrad, maximize):
    def function(state, rate):
        settings = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": decay}
        step(*state, lr=rate, amsgrad=amsgrad, maximize=maximize, **settings)

    def state(count):
        squares = [[x.square() for x in tensors(dtype)] for _ in range(2)]
        steps = [torch.tensor(count), torch.tensor(count + 1)]
        return (
            tensors(dtype),
            tensors(dtype),
            tensors(dtype),
            squares[0],
            squares[1] * amsgrad,
            steps,
        )

    check(function, (state(1.0), 0.01), (state(7.0), 0.02), (state(7.0), torch.tensor(0.5)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("is_first_step", [True, False])
@pytest.mark.parametrize(("momentum", "nesterov"), [(0.0, False), (0.9, False), (0.9, True)])
def test_fused_sgd(dtype, is_first_step, momentum, nesterov):
    def function(*state):
        settings = {"weight_decay": 0.1, "lr": 0.03, "dampening": 0.2, "maximize": nesterov}
        torch._fused_sgd_(
            *state, momentum=momentum, nesterov=nesterov, is_first_step=is_first_step, **settings
        )

    check(function, (tensors(dtype), tensors(dtype), tensors(dtype) if momentum else []))


def with_gradients(function):
    def differentiated(*inputs):
        result = function(*inputs)
        weights = torch.arange(result.numel()).cos().view(result.shape)
        return result, torch.autograd.grad(result, [x for x in inputs if x.requires_grad], weights)

    return differentiated


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("trains", [True, False])
def test_batch_norm_with_running_statistics(trains):
    def function(x, weight, bias, mean, variance):
        return F.batch_norm(x, mean, variance, weight, bias, trains, momentum=0.3)

    arguments = *leaves((4, 3, 5, 2), 3, 3), torch.randn(3), torch.rand(3) + 0.5
    check(with_gradients(function), arguments, compare=close)


@pytest.mark.parametrize("key_heads", [4, 2])
@pytest.mark.parametrize("masking", ["none", "causal", "mask"])
def test_attention(key_heads, masking):
    mask = torch.rand(5, 7) < 0.7
    mask[1] = False

    def function(query, key, value):
        options = {"causal": {"is_causal": True}, "mask": {"attn_mask": mask}}.get(masking, {})
        return F.scaled_dot_product_attention(query, key, value, enable_gqa=True, **options)

    keys = (2, key_heads, 7, 8)
    check(with_gradients(function), leaves((2, 4, 5, 8), keys, keys), compare=close)


def test_max_pool_picks_eagers_position_among_ties_and_nan():
    x = torch.tensor([0.0, 1.0, 1.0, -INF, -INF, -INF, NAN])[torch.randint(7, (6, 9, 9))]
    x[0] = -INF
    check(lambda x: F.max_pool2d_with_indices(x, 3, 2, 1), [x])


def test_nll_loss_checks_only_the_targets_that_count():
    calls = [(*leaves((3, 4)), torch.tensor([0, target, 3])) for target in (1, -100, 4, -1)]
    check(with_gradients(F.cross_entropy), *calls, compare=close, errors=2)


def test_statistics_of_offset_data_are_accurate():
    x = torch.randn(4, 5000) * 0.01 + 1e4
    check(lambda x: (x.var(1), x.std(), torch.var_mean(x, 0)), [x], compare=close)
