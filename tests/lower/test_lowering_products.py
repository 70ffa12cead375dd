"""Products in bfloat16, and where PyTorch's own C++ acts otherwise under a recording."""

import pytest
import torch
import torch.nn.functional as F

from against_eager import INF, check, close, same_values
from helpers import ramp


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("query", "fitting", "oversized"),
    [
        ((2, 3, 4, 8), (2, 1, 4, 4), (5, 2, 3, 4, 4)),
        ((1, 3, 4, 8), (1, 3, 4, 4), (2, 3, 4, 4)),
        ((3, 4, 8), (3, 4, 4), (1, 1, 3, 4, 4)),
        ((3, 1, 8), (1, 1), (4, 1)),
    ],
)
def test_an_attention_mask_cannot_enlarge_the_scores(query, fitting, oversized, dynamic):
    def attend(x, mask):
        return F.scaled_dot_product_attention(x, x, x, attn_mask=mask)

    calls = [(torch.randn(query), torch.randn(mask)) for mask in (fitting, oversized, fitting)]
    check(attend, *calls, compare=close, errors=1, dynamic=dynamic, host_ops=None)


def test_a_mask_with_a_leading_one_is_taken_where_eager_takes_it():
    calls = [(torch.randn(3, 4, 8), torch.randn(*ones, 3, 4, 4)) for ones in ((), (1,))]
    check(
        lambda x, mask: F.scaled_dot_product_attention(x, x, x, mask),
        *calls,
        compare=close,
        errors=None,
        host_ops=None,
    )


def test_an_attention_mask_may_follow_the_batch_of_the_keys():
    calls = [
        (torch.randn(1, n, 8), torch.randn(3, 5, 8), torch.randn(3, n, 5)) for n in (2, 4, 6, 7)
    ]
    statistics = check(
        lambda query, key, mask: F.scaled_dot_product_attention(query, key, key, mask),
        *calls,
        compare=close,
        dynamic=True,
        host_ops=None,
    )
    assert statistics.recordings == 1 or torch.__version__ < "2.13"  # which pins inside attention


PRODUCTS = {
    "linear": lambda x, weight: F.linear(x, weight),
    "transposed": lambda x, weight: F.linear(x.transpose(0, 1), weight, weight[:, 0]),
    "matrix": lambda x, weight: x @ weight.t(),
    "from the left": lambda x, weight: weight @ x.mT,
    "batched": lambda x, _: torch.matmul(x, x.mT),
    "broadcast": lambda x, _: x[:, None] @ x.mT,
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_batched_product_keeps_its_sizes_symbolic(name):
    calls = [(ramp(2, length, 8), ramp(6, 8).requires_grad_()) for length in (3, 4, 5, 7)]
    assert check(PRODUCTS[name], *calls, compare=close, dynamic=True).recordings == 1


def whole_bf16(*sizes):
    """Sums of their products are exact in any order."""
    return torch.randint(-9, 10, sizes).bfloat16()


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("depth", [128, 77])
def test_a_linear_layer_in_bfloat16(depth, freeze):
    layer = torch.nn.Linear(depth, 90).bfloat16().requires_grad_(False)
    layer.load_state_dict({"weight": whole_bf16(90, depth), "bias": whole_bf16(90)})
    calls = [(whole_bf16(rows, depth),) for rows in (1, 5, 20, 130, 0)]
    calls[1][0][2, 1] = INF
    check(layer, *calls, compare=same_values, host_ops=None, backend="native", freeze=freeze)


def test_bfloat16_products_of_views_batches_and_vectors():
    def products(a, b):
        return (
            a @ b.mT,
            a[..., 1:] @ b[0, :, 1:].T,
            a[0].T @ b[1, :40].T.contiguous().T,
            b[0] @ a[1, 2],
        )

    operands = whole_bf16(3, 40, 81), whole_bf16(3, 70, 81)
    check(products, operands, compare=same_values, host_ops=None, backend="native")


def test_a_float32_product_keeps_the_subnormals_of_bfloat16():
    a, b = torch.full((32, 32), 2.0**-130).bfloat16(), torch.full((32, 32), 2.0**100).bfloat16()
    check(lambda a, b: a.float() @ b.float().T, (a, b), backend="native")
