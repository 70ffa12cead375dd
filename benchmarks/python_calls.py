"""What an empty wrapped call adds to a call of a model, wherever it stands."""

import timeit

import torch
from torch import nn

import rushlight

nothing = rushlight.wrap(lambda *_: None)


def layers(count):
    return nn.Sequential(*[nn.Linear(8, 8) for _ in range(count)])


def functions(count):
    first, second, hooked = layers(count // 2), layers(count // 2), layers(count)
    hooked[count // 2].register_forward_hook(nothing)

    def between(x):
        x = first(x)
        nothing()
        return second(x)

    return {
        "none": lambda x: second(first(x)),
        "before": lambda x: nothing() or second(first(x)),
        "between two halves": between,
        "in a hook": lambda x: hooked(x),
    }


def least_microseconds(compiled, x, calls=1000):
    """By name. They take turns, so that all meet the same noise."""
    rounds = [
        {name: timeit.timeit(lambda f=f: f(x), number=calls) for name, f in compiled.items()}
        for _ in range(50)
    ]
    return {name: min(times[name] for times in rounds) / calls * 1e6 for name in compiled}


@torch.no_grad()
def main():
    torch.set_num_threads(1)
    for count in (2, 48):
        compiled = {n: rushlight.compile(f, fullgraph=True) for n, f in functions(count).items()}
        times = least_microseconds(compiled, torch.randn(2, 8))
        plain = times.pop("none")
        added = ", ".join(f"{name} +{time - plain:.2f}" for name, time in times.items())
        print(f"{count} layers take {plain:.2f} us; {added}")


if __name__ == "__main__":
    main()
