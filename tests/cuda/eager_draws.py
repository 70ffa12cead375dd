"""Eager's CUDA draws for the pretended GPU, made thread by thread and step by step."""

import numpy as np
import torch

RESIDENT_BLOCKS = 6  # of the driver's double
WORDS_PER_STEP = 4
_library = torch.library.Library("aten", "IMPL")


def philox(counter, key):
    """Philox4x32-10 on four and two words, each a number or an array."""
    a, b, c, d = np.broadcast_arrays(*(np.uint64(word) for word in counter))
    low, half = np.uint64(0xFFFFFFFF), np.uint64(32)
    for step in range(10):
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        k0, k1 = (
            np.uint64((word + step * bump) % 2**32)
            for word, bump in zip(key, (0x9E3779B9, 0xBB67AE85), strict=True)
        )
        a, b, c, d = second >> half ^ b ^ k0, second & low, first >> half ^ d ^ k1, first & low
    return np.stack([a, b, c, d])


def _reserve(tensor, generator, steps, threads):
    """By step, word and thread."""
    generator = generator or torch.cuda.default_generators[tensor.device.index]
    seed, offset = generator.initial_seed(), generator.get_offset()
    generator.graphsafe_get_state().set_offset(offset + WORDS_PER_STEP * steps)
    counters = ((*_words(offset // 4 + step), np.arange(threads), 0) for step in range(steps))
    return [philox(counter, _words(seed)) for counter in counters]


def _put(tensor, values):
    in_memory = tensor.permute(sorted(range(tensor.ndim), key=lambda d: -tensor.stride(d)))
    in_memory.copy_(torch.from_numpy(np.ravel(values)[: tensor.numel()]).view(in_memory.shape))
    return tensor


def _fill(tensor, generator, transform):
    """`transform` makes four values of each thread's four words."""
    count = tensor.numel()
    if not count:
        return tensor
    threads = 256 * min(-(-count // 256), RESIDENT_BLOCKS)
    steps = _reserve(tensor, generator, -(-count // (4 * threads)), threads)
    return _put(tensor, [*map(transform, steps)])


def _words(number):
    return number % 2**32, number >> 32


def _fma(a, b, c):
    return (np.longdouble(a) * np.float32(b) + np.float32(c)).astype(np.float32)


def _unit(words, top=1.0):
    return _fma(words.astype(np.float32), np.float32(top) * 2**-32, np.float32(top) * 2**-33)


def _uniform(tensor, low=0.0, high=1.0, *, generator=None):
    low, high = (torch.tensor(end, dtype=tensor.dtype, device="cpu") for end in (low, high))

    def transform(words):
        value = torch.from_numpy(_fma(_unit(words), float(high - low), float(low))).to(tensor.dtype)
        return value.where(value != high, low).double().numpy()

    return _fill(tensor, generator, transform)


def _normal(tensor, mean=0.0, std=1.0, *, generator=None):
    def transform(words):
        radius, angle = np.sqrt(-2 * np.log(_unit(words[::2]))), _unit(words[1::2], 6.2831855)
        sides = np.stack([np.sin(angle), np.cos(angle)], 1) * radius[:, None]
        return _fma(sides, std, mean)

    return _fill(tensor, generator, transform)


def _between(tensor, low, high, *, generator=None):
    return _fill(tensor, generator, lambda words: np.int64(words % np.uint64(high - low)) + low)


def _below(tensor, high, *, generator=None):
    return _between(tensor, 0, high, generator=generator)


def _bernoulli(tensor, p=0.5, *, generator=None):
    return _fill(tensor, generator, lambda words: _unit(words) < np.float32(p))


def _bernoulli_of(tensor, p, *, generator=None):
    """Each thread has four neighbours, and the generator moves on by three steps."""
    words = _reserve(tensor, generator, 3, -(-tensor.numel() // 4))[0]
    units = _put(torch.empty_like(tensor, dtype=torch.float32), _unit(words.T))
    return tensor.copy_(units <= p.float())


def _exponential(tensor, lambd=1.0, *, generator=None):
    def transform(words):
        units = _unit(words)
        logs = np.where(units >= np.float32(1 - 2**-24), np.float32(-(2**-24)), np.log(units))
        return np.float32(-1) / np.float32(lambd) * logs

    return _fill(tensor, generator, transform)


def _multinomial(weights, count, replacement=False, *, generator=None):
    speeds = weights / torch.empty_like(weights).exponential_(generator=generator)
    return speeds.argmax(-1, keepdim=True) if count == 1 else speeds.topk(count).indices


def _normal_of(mean, std, *, generator=None):
    means, deviations = (torch.as_tensor(x, device="cuda") for x in (mean, std))
    if deviations.numel() and not deviations.min() >= 0:
        raise RuntimeError("normal expects all elements of std >= 0.0")
    like = mean if torch.is_tensor(mean) else std
    result = like.new_empty(torch.broadcast_shapes(means.shape, deviations.shape))
    if not torch.is_tensor(std):
        return result.normal_(0, std, generator=generator).add_(mean)
    return result.normal_(generator=generator).mul_(std).add_(mean)


def _dropout(x, p, train):
    """In vectors of four, each thread has four neighbours. Rushlight leaves the other widths."""
    in_fours = x.numel() % 2 == 0
    kept = torch.empty_like(x, dtype=torch.bool)
    _fill(kept, None, lambda words: _unit(words.T if in_fours else words) < np.float32(1 - p))
    return (x.float() * kept * float(np.float32(1 / float(np.float32(1 - p))))).to(x.dtype), kept


def register():
    _library.impl("bernoulli_.Tensor", _bernoulli_of, "CUDA")
    _library.impl("exponential_", _exponential, "CUDA")
    _library.impl("multinomial", _multinomial, "CUDA")
    _library.impl("native_dropout", _dropout, "CUDA")
    for overload in ("Tensor_Tensor", "Tensor_float", "float_Tensor"):
        _library.impl(f"normal.{overload}", _normal_of, "CUDA")
    _library.impl("uniform_", _uniform, "CUDA")
    _library.impl("normal_", _normal, "CUDA")
    _library.impl("random_.from", _between, "CUDA")
    _library.impl("random_.to", _below, "CUDA")
    _library.impl("bernoulli_.float", _bernoulli, "CUDA")
