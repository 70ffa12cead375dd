"""The time of a first call at 10,000 and at 100,000 nodes, for several shapes of graph.

Each shape is compiled once beforehand at a small size, so the kernels that repeat are known. Times
are CPU seconds, and include those of the C compiler. Loops go over lists, since one over a long
range would be rolled up.
"""

import argparse
import os

import torch

import rushlight


def chain(steps):
    def run(x):
        for _ in list(range(steps)):
            x = (x * 1.5 + 1).tanh()
        return x

    return run, [torch.ones(64)]


def layers(steps):
    def run(x, weight):
        for _ in list(range(steps)):
            x = x + (x @ weight).softmax(-1)
        return x

    return run, [torch.ones(4, 16), torch.ones(16, 16)]


def siblings(steps):
    def run(parameters):
        for parameter in parameters:
            parameter.mul_(0.9).add_(1)

    return run, [[torch.ones(8) for _ in range(steps)]]


def writes(steps):
    def run(table):
        for row in list(range(steps)):
            table[row + 1] = table[row] + 1

    return run, [torch.ones(steps + 1, 8)]


def stack(steps):
    def run(x):
        return torch.stack([x + step for step in list(range(steps))])

    return run, [torch.ones(8)]


def branches(steps):
    def run(x):
        for _ in list(range(steps)):
            if x.sum() > 0:
                x = x + 1
        return x

    return run, [torch.ones(8)]


SHAPES = {shape.__name__: shape for shape in (chain, layers, siblings, writes, stack, branches)}


def cpu_seconds():
    return sum(os.times()[:4])


def first_call(shape, steps):
    function, arguments = shape(steps)
    compiled = rushlight.compile(function, fullgraph=True)
    began = cpu_seconds()
    compiled(*arguments)
    return cpu_seconds() - began, sum(variant.nodes for variant in compiled._capture.variants)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help=", ".join(SHAPES))
    torch.set_num_threads(1)
    print(f"{'shape':10}{'10,000 nodes':>14}{'100,000 nodes':>15}{'ratio':>7}")
    for name in parser.parse_args().shapes:
        _, nodes = first_call(SHAPES[name], 100)
        small, large = (first_call(SHAPES[name], n * 100 // nodes)[0] for n in (10_000, 100_000))
        print(f"{name:10}{small:12.2f} s{large:13.2f} s{large / small:7.1f}", flush=True)


if __name__ == "__main__":
    main()
