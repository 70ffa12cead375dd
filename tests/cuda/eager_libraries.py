"""cuDNN and flash attention for the pretended GPU: their real forms, with the CPU's arithmetic."""

import functools

import torch

aten = torch.ops.aten
_library = torch.library.Library("aten", "IMPL")


def _batch_norm(x, *rest):
    return *torch.native_batch_norm(x, *rest), x.new_empty(0, dtype=torch.uint8)


def _batch_norm_backward(x, gradient, *statistics_and_eps_and_reserve):
    *statistics, eps, _ = statistics_and_eps_and_reserve
    return aten.native_batch_norm_backward(gradient, x, *statistics, True, eps, [True] * 3)


def _recur(operator, x, state, weights, *settings):
    """cuDNN first looks at all the weights through the storage of the first."""
    first = weights[0].detach()
    first.new_empty(0).set_(first.untyped_storage(), 0, (first.numel(),), (1,))
    state = [part.cpu() for part in state] if isinstance(state, list) else state.cpu()
    results = operator(x.cpu(), state, [weight.cpu() for weight in weights], *settings)
    return tuple(result.cuda() for result in results)


def _flash_attention(query, key, value, *_, **__):
    """Its result has the heads innermost, and it hands on both lengths as plain numbers."""
    scores = query @ key.mT / query.size(-1) ** 0.5
    result = (scores.softmax(-1) @ value).transpose(1, 2).contiguous().transpose(1, 2)
    seed, unused = (query.new_empty(size, dtype=torch.uint64) for size in ((2,), ()))
    lengths = query.size(2), key.size(2)
    return result, scores.logsumexp(-1), None, None, *lengths, seed, unused, query.new_empty(0)


def _flash_attention_backward(gradient, query, key, value, *rest, **_):
    assert (query.size(2), key.size(2)) == rest[4:6]
    scale = query.size(-1) ** -0.5
    weights = (query @ key.mT * scale).softmax(-1)
    slopes = weights * (gradient @ value.mT - (gradient * rest[0]).sum(-1, keepdim=True)) * scale
    return slopes @ key, slopes.mT @ query, weights.mT @ gradient


def register():
    _library.impl("cudnn_batch_norm", _batch_norm, "CUDA")
    _library.impl("cudnn_batch_norm_backward", _batch_norm_backward, "CUDA")
    _library.impl("_scaled_dot_product_flash_attention", _flash_attention, "CUDA")
    _library.impl("_scaled_dot_product_flash_attention_backward", _flash_attention_backward, "CUDA")
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        for key in ("CUDA", "AutogradCUDA"):
            _library.impl(f"{name}.input", functools.partial(_recur, getattr(torch, name)), key)
