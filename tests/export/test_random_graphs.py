"""Random text graphs against their meaning line by line.

A recording gives every operator's result a copy of its own. These graphs do not, so they try the
planner's sharing of memory in ways that only a written graph can.
"""

import os
import random

import pytest
import torch

from rushc_command import run_as_text, rushc

LONG = bool(os.environ.get("RUSH_LONG_TESTS"))


class Writer:
    """Writes a graph, and computes each value as it goes. The size 3 is written as the number n."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = ["rush 1", "number n: size"]
        self.values, self.loads = {}, {}
        self.inputs, self.stored, self.stored_here = {}, set(), set()
        self.block = "start"
        for name in "abc":
            value = torch.arange(12).view(self.random.choice([(3, 4), (4, 3)])) * (ord(name) - 95)
            self.inputs[name] = value.int()
            self.lines.append(f"input {name}: {self.type(value.shape, laid_out=True)}")
        self.given = dict(self.inputs)
        self.load()

    def type(self, shape, laid_out=False):
        sizes = ["n" if size == 3 else str(size) for size in shape]
        by_columns = laid_out and len(shape) == 2 and self.random.random() < 0.3
        return f"i32[{', '.join(sizes)}]" + f" strides [1, {sizes[0]}]" * by_columns

    def add(self, value, text, type=None):
        name = f"%{len(self.lines)}"
        self.lines.append(f"{name}{f': {type}' if type else ''} = {text}")
        self.values[name] = value.int()
        return name

    def pick(self, shape=None):
        names = [n for n, v in self.values.items() if shape in (None, v.shape)]
        if not names:
            return self.view(shape)
        return self.random.choice(names[-3:] if self.random.random() < 0.6 else names)

    def map(self, base, shape, repeats):
        """Coordinates for `shape` inside `base`, and the indices that they stand for."""
        order = self.random.choice([(0, 1), (1, 0)])
        if not repeats and any(shape[d] > size for d, size in zip(order, base, strict=True)):
            order = (0, 1)
        texts, indices = [], []
        for dim, size in zip(order, base, strict=True):
            step = self.random.choice([1, 1, -1]) if shape[dim] <= size else 0
            reach = abs(step) * (shape[dim] - 1)
            start = self.random.randint(0, size - 1 - reach) + reach * (step < 0)
            texts.append(f"{start} + i{dim} * {step}")
            indices.append((start + torch.arange(shape[dim]) * step).unsqueeze(1 - dim))
        return ", ".join(texts), tuple(torch.broadcast_tensors(*indices))

    def derived(self, name, base):
        if base in self.loads:
            self.loads[name] = self.loads[base]
        return name

    def load(self):
        for name in self.random.sample(sorted(set(self.inputs) - self.stored_here), 1):
            self.loads[self.add(self.inputs[name], f"load {name}")] = name

    def view(self, shape=None):
        base = self.pick()
        shape = shape or self.random.choice([(3, 4), (4, 3), (2, 2), (1, 4)])
        text, indices = self.map(self.values[base].shape, shape, repeats=True)
        value = self.values[base][indices]
        return self.derived(self.add(value, f"view {base}[{text}]", self.type(shape)), base)

    def reshape(self):
        source = self.values[base := self.pick()]
        rows, columns = source.shape
        copy = self.add(source, f"copy {base}")
        self.lines.append(f"%flat = flatten {copy}")
        text = f"view %flat[i0 * {rows} + i1]"
        self.add(source.reshape(columns, rows), text, self.type((columns, rows)))

    def copy(self):
        value = self.values[base := self.pick()]
        self.add(value, f"copy {base}", self.type(value.shape, laid_out=True))

    def arithmetic(self):
        a = self.pick()
        b, name = self.pick(self.values[a].shape), self.random.choice(["add", "sub", "mul"])
        value = getattr(torch, name)(self.values[a], self.values[b])
        self.add(value, f"{name} {a}, {b}", self.type(value.shape, laid_out=True))

    def fill(self):
        self.add(torch.full((3, 4), 7), "fill 7", self.type((3, 4)))

    def reduce(self):
        base, dim = self.pick(), self.random.randrange(2)
        self.add(self.values[base].sum(dim, keepdim=True), f"sum {base}, dims=[{dim}]")

    def concat(self):
        a, dim = self.pick((2, 2)), self.random.randrange(2)
        b = self.pick((2, 2))
        self.add(torch.cat([self.values[a], self.values[b]], dim), f"concat {a}, {b}, dim={dim}")

    def update(self):
        value = self.values[base := self.pick()].clone()
        shape = tuple(self.random.choice([size, 1, min(size, 2)]) for size in value.shape)
        source = self.pick(shape)
        text, indices = self.map(value.shape, shape, repeats=False)
        value[indices] = self.values[source]
        self.add(value, f"update {base}[{text}], {source}", self.type(value.shape, laid_out=True))

    def scatter(self):
        value = self.values[base := self.pick()]
        source = self.pick(value.shape)
        self.lines.append("%row: i64[] = fill 0")
        rows = torch.zeros(len(value), dtype=torch.int64)
        text = f"scatter {base}[%row, i1], {source}, mode=add"
        self.add(value.index_add(0, rows, self.values[source]), text)

    def store(self):
        name = self.random.choice("abc")
        if name not in self.stored_here and len(self.stored_here) < 2:
            source = self.pick(self.inputs[name].shape)
            self.lines.append(f"store {name}, {source}")
            self.inputs[name] = self.values[source]
            self.stored_here.add(name)
            self.stored.add(name)

    def leave_block(self):
        stale = {value for value, name in self.loads.items() if name in self.stored_here}
        self.values = {name: value for name, value in self.values.items() if name not in stale}
        self.stored_here = set()

    def branch(self):
        parent, self.block = self.block, f"block{len(self.lines)}"
        self.leave_block()
        other = ", ".join(list(self.values)[-2:])
        self.lines += [f"block {self.block}_not after {parent} if n > 3:", f"return {other}"]
        self.lines.append(f"block {self.block} after {parent}:")
        self.load()

    def in_rows(self, name):
        by_columns = any(line.startswith(f"{name}:") and "strides" in line for line in self.lines)
        return (
            self.add(self.values[name], f"copy {name}")
            if by_columns or name in self.loads
            else name
        )

    def jump(self):
        passed = [self.pick() for _ in range(3)]
        self.block = f"join{len(self.lines)}"
        values = {f"%{self.block}.{k}": self.values[name] for k, name in enumerate(passed)}
        rows = [self.in_rows(name) for name in passed]
        parameters = ", ".join(f"{name}: {self.type(v.shape)}" for name, v in values.items())
        self.lines += [f"jump {self.block}({', '.join(rows)})", f"join {self.block}({parameters}):"]
        self.leave_block()
        self.values = values
        self.load()

    def write(self):
        steps = [self.load, self.view, self.reshape, self.copy, self.arithmetic, self.fill]
        steps += [self.reduce, self.concat, self.scatter, self.branch, self.jump]
        for step in self.random.choices(steps + [self.update, self.store] * 3, k=20):
            step()
        results = [self.pick() for _ in range(4)]
        wanted = {f"result{k}": self.values[name] for k, name in enumerate(results)}
        wanted |= {name: self.inputs[name] for name in self.stored}
        return "\n".join([*self.lines, f"return {', '.join(results)}"]), wanted


@pytest.mark.parametrize(("backend", "count"), [("reference", 100), ("native", 4)])
def test_a_graph_means_its_lines(backend, count, tmp_path):
    for seed in range(count * (30 if LONG else 1)):
        writer = Writer(seed)
        text, wanted = writer.write()
        got = run_as_text(text, writer.given, tmp_path, "--backend", backend)
        torch.testing.assert_close(got, wanted, msg=f"seed {seed}:\n{text}")
        printed = rushc("print", "-", text=text)
        assert rushc("print", "-", text=printed) == printed
