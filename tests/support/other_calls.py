"""Calls of what OpInfo and ModuleInfo leave out, for random_calls.py.

A row is a function and the makers of its arguments, which give other values each time.
"""

import collections
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn import utils
from torch.nn.utils import parametrizations, rnn


def floats(*sizes):
    return partial(torch.randn, sizes)


def positive(*sizes):
    return lambda: torch.rand(sizes) + 0.1


def below(limit, *sizes):
    return partial(torch.randint, limit, sizes)


def one_of(*choices):
    return lambda: torch.tensor(choices[torch.randint(len(choices), ())])


X, ROW, SERIES, IMAGES = floats(4, 6), floats(6), floats(5, 3, 4), floats(2, 4, 6, 6)
VOLUMES = floats(2, 2, 4, 4, 4)
LENGTHS = one_of([5, 3, 1], [5, 2, 2], [4, 4, 1], [3, 3, 3])
UNSORTED = one_of([1, 5, 3], [2, 2, 5], [4, 1, 4])
OFFSETS = one_of([0, 2, 5], [0, 1, 1], [0, 4, 6])


def cell(function, gates):
    return function, X, floats(4, 2), floats(2 * gates, 6), floats(2 * gates, 2)


def sobol(state, shift, done):
    torch._sobol_engine_ff_(shift, 3, state, 2, 0)
    return torch._sobol_engine_draw(shift, 4, state, 2, int(done), torch.float32)


def observe(x, scale, zero, least, most):
    on = torch.ones(1, dtype=torch.long)
    return torch.fused_moving_avg_obs_fake_quant(
        x, on, on, least, most, scale, zero.int(), 0.1, 0, 255, 0
    )


def assign_by_list(x, i, j):
    x = x.clone()
    x[:, [i, j]] = 0
    return x


def round_trip(x, lengths):
    packed = rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
    return rnn.pad_packed_sequence(packed, batch_first=True, padding_value=-1.0, total_length=6)


def unpool(pool, function):
    return lambda x: function(*pool(x, 2, return_indices=True), 2)


FUNCTIONS = {
    "tensor": (lambda x: torch.tensor([[x[0], 1.5], (x[1], x[2])]), ROW),
    "tensor_of_deque": (lambda x: torch.tensor(collections.deque(x)), ROW),
    "as_tensor": (lambda x: torch.as_tensor(collections.UserList(x)), ROW),
    "asarray": (lambda x: torch.asarray(obj=[x[0], x[1]]), ROW),
    "new": (lambda x: x.new([x[1], x[0]]), ROW),
    "new_tensor": (lambda x: x.new_tensor(data=(x[1], 2)), ROW),
    "index_by_list": (lambda x, i, j: x[:, [i, j, 0]], X, below(6), below(6)),
    "index_by_nested_list": (lambda x, i, j: x[[[i, j], [j, i]]], X, below(4), below(4)),
    "index_by_truths": (lambda x: x[..., tuple(x[0] > 0)], X),
    "assign_by_list": (assign_by_list, X, below(6), below(6)),
    "tensor_split": (torch.tensor_split, X, one_of([1, 3], [2, 2], [0, 9])),
    "tensor_split_sections": (torch.Tensor.tensor_split, X, one_of(1, 2, 3)),
    "tensor_split_operator": (torch.ops.aten.tensor_split, X, one_of([1, 3], [2, 2], [0, 9])),
    "reshape_from_tensor": (torch._reshape_from_tensor, X, one_of([3, 8], [2, 12], [6, 4])),
    "shape_as_tensor": (torch._shape_as_tensor, X),
    "sobol": (sobol, below(1 << 30, 2, 30), below(1 << 30, 2), below(9)),
    "windows": (
        lambda x: [
            x * window(6)
            for window in (torch.bartlett_window, torch.blackman_window, torch.hamming_window)
        ],
        ROW,
    ),
    "more_windows": (lambda x: x * torch.hann_window(6) * torch.kaiser_window(6), ROW),
    "range": (lambda n: torch.range(0, int(n)), below(5)),
    "randperm": (lambda x: x[torch.randperm(6)] + torch.rand(6), ROW),
    "binomial": (torch.binomial, lambda: torch.randint(9, (6,)).float(), partial(torch.rand, 6)),
    "poisson": (torch.poisson, positive(6)),
    "native_dropout": (lambda x: torch.native_dropout(x, 0.5, True), X),
    "feature_dropout": (lambda x: torch.feature_dropout(x, 0.5, True), IMAGES),
    "gumbel_softmax": (partial(F.gumbel_softmax, hard=True), X),
    "affine_grid": (lambda t: F.affine_grid(t, [2, 1, 3, 4], False), floats(2, 2, 3)),
    "affine_grid_of_one_row": (lambda t: F.affine_grid(t, [2, 1, 1, 4], False), floats(2, 2, 3)),
    "batch_norm_update_stats": (
        lambda *xs: torch.batch_norm_update_stats(*(x.detach() for x in xs), 0.1),
        *(X, ROW, positive(6)),
    ),
    "chain_matmul": (torch.chain_matmul, X, floats(6, 2), floats(2, 3)),
    "conv_tbc": (torch.conv_tbc, SERIES, floats(2, 4, 3), floats(3)),
    "convolution": (
        lambda x, w: torch.convolution(x, w, None, [1], [0], [1], False, [0], 1),
        *(SERIES, floats(2, 3, 2)),
    ),
    "ctc_loss_of_lists": (
        lambda x, labels: F.ctc_loss(x.log_softmax(2), labels + 1, [5, 4, 5], [2, 1, 2]),
        *(SERIES, below(3, 3, 2)),
    ),
    "embedding_renorm_": (lambda w, i: torch.embedding_renorm_(w, i, 1, 2), X, below(4, 2)),
    "linear_with_wider_bias": (
        lambda x, w, b: F.linear(x.transpose(0, 1), w, b.double()),
        *(SERIES, floats(6, 4), ROW),
    ),
    "max_pool1d_over_time": (lambda x: F.max_pool1d(x.transpose(1, 2), 2), floats(2, 8, 6)),
    "fake_quantize": (
        lambda x, s, z: torch.fake_quantize_per_tensor_affine(x, s, z.int(), 0, 9),
        *(X, positive(), below(9)),
    ),
    "fake_quantize_per_channel": (
        lambda x, s, z: torch.fake_quantize_per_channel_affine(x, s, z.int(), 1, 0, 9),
        *(X, positive(6), below(9, 6)),
    ),
    "fused_moving_avg_obs_fake_quant": (observe, X, positive(1), below(9, 1), *[positive(1)] * 2),
    "choose_qparams_optimized": (lambda x: torch.choose_qparams_optimized(x, 6, 20, 0.2, 4), ROW),
    "choose_qparams_per_tensor": (torch._choose_qparams_per_tensor, ROW),
    "quantize": (lambda x: torch.quantize_per_tensor(x, 0.1, 3, torch.qint8).dequantize(), X),
    "frobenius_norm": (lambda x: torch.frobenius_norm(x, [0, 1]), X),
    "nuclear_norm": (torch.nuclear_norm, X),
    "norm_except_dim": (torch.norm_except_dim, X),
    "native_channel_shuffle": (lambda x: torch.native_channel_shuffle(x, 2), IMAGES),
    "segment_reduce": (lambda x, n: torch.segment_reduce(x, "sum", lengths=n), floats(9), LENGTHS),
    "slogdet": (torch.slogdet, floats(3, 3)),
    "vander": (torch.vander, ROW),
    "unsafe_split_with_sizes": (lambda x: torch.unsafe_split_with_sizes(x, [1, 3]), X),
    "types": (lambda x, n: (torch.result_type(x, n), torch.numel(x)), X, below(3)),
    "gru_cell": cell(torch.gru_cell, 3),
    "rnn_relu_cell": cell(torch.rnn_relu_cell, 1),
    "rnn_tanh_cell": cell(torch.rnn_tanh_cell, 1),
    "max_unpool1d": (unpool(F.max_pool1d, F.max_unpool1d), SERIES),
    "max_unpool2d": (unpool(F.max_pool2d, F.max_unpool2d), IMAGES),
    "max_unpool3d": (unpool(F.max_pool3d, F.max_unpool3d), VOLUMES),
    "pack_padded_sequence": (rnn.pack_padded_sequence, SERIES, LENGTHS),
    "pad_packed_sequence": (round_trip, SERIES, UNSORTED),
    "pack_sequence": (lambda *xs: rnn.unpack_sequence(rnn.pack_sequence(xs)), X, floats(2, 6)),
    "pad_sequence": (lambda *xs: rnn.pad_sequence(xs, padding_side="left"), floats(2, 6), X),
    "unpad_sequence": (lambda x, n: rnn.unpad_sequence(x.clone(), n), SERIES, LENGTHS),
    "invert_permutation": (rnn.invert_permutation, partial(torch.randperm, 5)),
    "get_total_norm": (lambda *xs: utils.get_total_norm(xs), X, ROW),
    "parameters_to_vector": (lambda *xs: utils.parameters_to_vector(xs), X, ROW),
    "fuse_linear_bn_weights": (
        lambda w, b, m, v: utils.fuse_linear_bn_weights(w, b, m, v, 1e-5, b, m),
        *(floats(6, 4), ROW, ROW, positive(6)),
    ),
    "fuse_conv_bn_weights": (
        lambda w, m, v: utils.fuse_conv_bn_weights(w, None, m, v, 1e-5, None, None),
        *(floats(6, 2, 3), ROW, positive(6)),
    ),
}


class OverPacked(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.layers = kind(4, 3, num_layers=2, **options)

    def forward(self, x, lengths):
        packed, last = self.layers(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return rnn.pad_packed_sequence(packed), last


class Using(nn.Linear):
    """Calls `utility` with its parameters, once they have gradients."""

    def __init__(self, utility):
        super().__init__(6, 3)
        self.utility = utility

    def forward(self, x):
        for weight in (self.weight, self.bias):
            weight.grad = weight.detach() * x.detach().sum()
        return self.utility([self.weight, self.bias]), self.weight.grad, super().forward(x)


def wrapped(wrapper):
    return lambda: wrapper(nn.Linear(6, 3)), X


def decoder():
    return nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 8), 1)


MODULES = {
    "packed_LSTM": (partial(OverPacked, nn.LSTM, dropout=0.5), SERIES, UNSORTED),
    "packed_projected_LSTM": (partial(OverPacked, nn.LSTM, proj_size=2), SERIES, UNSORTED),
    "packed_GRU": (partial(OverPacked, nn.GRU, bidirectional=True), SERIES, UNSORTED),
    "packed_RNN": (partial(OverPacked, nn.RNN, bias=False), SERIES, UNSORTED),
    "packed_relu_RNN": (partial(OverPacked, nn.RNN, nonlinearity="relu"), SERIES, UNSORTED),
    "AdaptiveLogSoftmaxWithLoss": (
        partial(nn.AdaptiveLogSoftmaxWithLoss, 6, 8, [3], 2.0),
        *(X, below(8, 4)),
    ),
    "EmbeddingBag": (partial(nn.EmbeddingBag, 9, 3), below(9, 7), OFFSETS),
    "TransformerDecoder": (decoder, SERIES, SERIES),
    "Fold": (partial(nn.Fold, (3, 4), 2), X),
    "Unfold": (partial(nn.Unfold, 2), IMAGES),
    "Unflatten": (partial(nn.Unflatten, 1, (2, 3)), X),
    "Upsample": (partial(nn.Upsample, scale_factor=1.5, mode="bicubic"), IMAGES),
    "Dropout1d": (nn.Dropout1d, SERIES),
    "Dropout3d": (nn.Dropout3d, VOLUMES),
    **{
        name: (getattr(nn, name), IMAGES)
        for name in "AlphaDropout Dropout Dropout2d FeatureAlphaDropout Flatten Hardsigmoid "
        "Identity LazyBatchNorm2d LazyInstanceNorm2d RReLU".split()
    },
    **{
        name: (partial(getattr(nn, name), 2), IMAGES)
        for name in "ChannelShuffle CrossMapLRN2d LazyLinear PixelShuffle PixelUnshuffle "
        "UpsamplingBilinear2d UpsamplingNearest2d".split()
    },
    **{name: (getattr(nn, name), X, X) for name in ("CosineSimilarity", "PairwiseDistance")},
    "TripletMarginLoss": (nn.TripletMarginLoss, X, X, X),
    "TripletMarginWithDistanceLoss": (nn.TripletMarginWithDistanceLoss, X, X, X),
    "weight_norm": wrapped(utils.weight_norm),
    "spectral_norm": wrapped(utils.spectral_norm),
    "parametrized_weight_norm": wrapped(parametrizations.weight_norm),
    "parametrized_spectral_norm": wrapped(parametrizations.spectral_norm),
    "orthogonal": wrapped(parametrizations.orthogonal),
    "clip_grad_norm_": (partial(Using, lambda ws: utils.clip_grad_norm_(ws, 0.5)), X),
    "clip_grad_value_": (partial(Using, lambda ws: utils.clip_grad_value_(ws, 0.5)), X),
    "clip_grads_with_norm_": (
        partial(Using, lambda ws: utils.clip_grads_with_norm_(ws, 0.5, ws[0].detach().norm())),
        X,
    ),
    "vector_to_parameters": (
        partial(Using, lambda ws: utils.vector_to_parameters(torch.rand(21), ws)),
        X,
    ),
}
