"""Products and attention where PyTorch's own C++ acts otherwise under a recording."""

import pytest
import torch
import torch.nn.functional as F

from against_eager import check, close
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
