"""Random autograd graphs with several results, which a caller then uses in random ways.

A program is the text of a function and of its caller. Both are played in eager and compiled, in
float64, and all that the caller sees is compared: values, gradients, calls of hooks, and errors.
"""

import itertools
import random
import re
import sys
import textwrap
import warnings
from dataclasses import dataclass
from unittest import mock

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_flatten

import rushlight
from rushlight._autograd import _stages
from rushlight._driver import _budget
from rushlight._record import _rolling

WEIGHTS = ("w0", "w1", "w2")
CALLS = 3

# Every value is a matrix of [rows, 4], so that any two can be combined.
UNARY = (
    "{}.tanh()",
    "{}.sin()",
    "{} * 0.5",
    "{} + 1",
    "{}.softmax(-1)",
    "{}.square().clamp(max=4)",
    "{}.clone()",
    "{}.flip(1)",
    "{}.cumsum(1) / 4",
    "{}.detach()",
    "Cube.apply({}.tanh())",
    "Squash.apply({})",
    "torch.cat({}.chunk(2, 1)[::-1], 1)",
    "F.layer_norm({}, (4,))",
    "F.dropout({}, 0.25)",
)
BINARY = ("{} + {}", "{} * {}.cos()", "{} - {}", "torch.lerp({}, {}, 0.25)", "{} * {}.mean()")
VIEWS = ("{}.view_as({})", "{}[:]", "{}.t().t()", "{}.unsqueeze(0)[0]", "Reverse.apply({})")
RANDOMNESS = "same", "different"
# What a result may be made of a value, besides the value itself.
ENDINGS = ("{}.sum()", "{}.square().mean()", "{}[0]", "{}[:, 1:3]", "{}.t()", "{}.unbind(1)[2]")


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x * x

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0].square() * gradient


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Squash(torch.autograd.Function):
    """Its backward is not linear, so it has to run once, on the sum of all that reaches it."""

    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return gradient.tanh()


@dataclass
class Program:
    seed: int
    function: list[str]
    uses: list[list[str]]  # for each call
    inputs: list[tuple[int, str]]  # for each call: its rows, and what kind of tensor `x` is
    dynamic: bool | None

    def __str__(self):
        calls = [
            f"# {x}\n" + "\n".join(uses) for x, uses in zip(self.inputs, self.uses, strict=True)
        ]
        return "\n".join([f"# seed {self.seed}, dynamic={self.dynamic}", self.source(), *calls])

    def source(self):
        return "def function(x):\n" + textwrap.indent("\n".join(self.function), "    ")


def statement(rng, name, values):
    a, b, weight = rng.choice(values[-4:]), rng.choice(values), rng.choice(WEIGHTS)
    forms = [
        (5, f"{name} = {rng.choice(UNARY).format(a)}"),
        (4, f"{name} = {rng.choice(BINARY).format(a, b)}"),
        (5, f"{name} = {b} @ {weight}"),
        (1, f"{name} = {b} * {weight}[0]"),
        (1.5, f"{name} = {rng.choice(VIEWS).format(a, a)}"),
        (0.7, f"{name} = {a}.detach().clone().requires_grad_()"),
        (0.5, f"{name} = {a} + {b}; {name}.tanh_()"),
        (0.5, f"{name} = {a} + 1; {name}[:, :2] *= {b}[:, 2:]"),
        (0.4, f"base = {a} * 2; {name} = base[:]; base.add_({b})"),
        (0.3, f"{name} = {a} + 0; {weight}.data.mul_(0.9)"),
        (0.5, f"{name} = {a} + slope({b} @ {weight}, {weight}, {rng.random() < 0.5})[0]"),
        (0.3, f"leaf = {a}.detach().requires_grad_(); {name} = slope(leaf @ {weight}, leaf, True)"),
        (0.4, f"{name} = {a}.detach() @ {weight}; {name}.sum().backward({retention(rng)})"),
    ]
    return rng.choices([text for _, text in forms], [weight for weight, _ in forms])[0]


def transform(rng, name, values):
    a, b, weight = rng.choice(values[-4:]), rng.choice(values), rng.choice(WEIGHTS)
    row = f"lambda row: (row @ {weight}).sin() * row"
    total = f"lambda z: ((z @ {weight}).tanh() * {b}).sum()"
    forms = [
        f"func.vmap({row})({a})",
        f"func.vmap(lambda row: row * torch.rand(4), randomness={rng.choice(RANDOMNESS)!r})({a})",
        f"func.grad({total})({a})",
        f"func.vjp({row}, {a})[1]({b})[0]",
        f"func.jvp({row}, ({a},), ({b}.clone(),))[1]",
        f"func.vmap(func.{rng.choice(['jacrev', 'jacfwd'])}({row}))({a}).mean(1)",
        f"func.vmap(func.hessian(lambda row: (row @ {weight}).sin().sum()))({a})[:, 0]",
    ]
    return f"{name} = {rng.choice(forms)}"


def branch(rng, name, values):
    test = rng.choice(["torch.rand(()) < 0.5", f"{rng.choice(values)}.sum() > 0.01"])
    sides = [statement(rng, name, values) for _ in range(2)]
    return f"if {test}:\n    {sides[0]}\nelse:\n    {sides[1]}"


def loop(rng, name, values):
    """Its state stays within (-1, 1) and moves slowly, so that rounding does not grow."""
    other, body = f"{name}_other", []
    known = [*values, other, name]
    for number in range(rng.randint(1, 2)):
        make = rng.choices([statement, branch, transform], [6, 2, 1])[0]
        # A gradient through all the earlier turns would double the graph on each.
        texts = (make(rng, f"{name}_{number}", known) for _ in itertools.count())
        body.append(next(text for text in texts if "+ slope" not in text))
        known.append(f"{name}_{number}")
    body.append(f"{name} = (0.9 * {name} + 0.1 * {known[-1]}).tanh()")
    if rng.random() < 0.4:
        body.append(f"{other} = {rng.choice(VIEWS[:4] + UNARY[:3]).format(name, name)}")
    lines = [f"{name}, {other}, items = {rng.choice(values)}, {rng.choice(values)}, []"]
    if lists := rng.random() < 0.4:
        body.append(f"items.append({rng.choice(known[len(values) :])}{rng.choice(['', ' * 2'])})")
    heads = [
        f"for _ in range({rng.randint(33, 36)}):",
        "for _ in range(int(torch.randint(1, 12, ()))):",
        "first = True\nwhile first or torch.rand(()) < 0.9:\n    first = False",
    ]
    lines += [rng.choice(heads), textwrap.indent("\n".join(body), "    ")]
    lines.append(f"{name} = {name} + {'torch.stack(items).mean(0)' if lists else other}")
    return "\n".join(lines)


def retention(rng):
    return "retain_graph=True" * (rng.random() < 0.6)


def use(rng, count):
    a, b = (f"r[{rng.randrange(count)}]" for _ in range(2))
    weight, target = rng.choice(WEIGHTS), rng.choice([*WEIGHTS, "x", b, b])
    loss = rng.choice([f"loss({a})", f"loss({a}) + loss({b})", "sum(map(loss, r))"])
    forms = [
        (5, f"({loss}).backward({retention(rng)})"),
        (4, f"see(grad({loss}, {target}, retain_graph=True, allow_unused=True))"),
        (1, f"({loss}).backward(inputs=[{weight}], retain_graph=True)"),
        (1.5, f"see(second({loss}, {target}))"),
        (1.5, f"{a}.retain_grad()"),
        (1.5, f"{a}.register_hook(hook({a!r}))"),
        (0.7, f"{weight}.register_hook(hook({weight!r}))"),
        (1, f"{a}.mul_(2)"),
        (0.7, f"step({weight})"),
    ]
    return rng.choices([text for _, text in forms], [weight for weight, _ in forms])[0]


def generate(seed, control_flow=False, reads_frames=False):
    """With `control_flow` it has loops, branches and function transforms too. If it `reads_frames`,
    its results are variables that a callee has found."""
    rng = random.Random(seed)
    values, lines = ["x"], []
    for number in range(rng.randint(2, 4 if control_flow else 9)):
        make = rng.choice([statement, transform, branch, loop]) if control_flow else statement
        lines.append(make(rng, f"v{number}", values))
        values.append(f"v{number}")
    results = [
        rng.choice(["{}", "{}", rng.choice(ENDINGS)]).format(rng.choice([values[-1], *values]))
        for _ in range(rng.randint(1, 2 if control_flow else 4))
    ]
    if control_flow and rng.random() < 0.25:
        lines.append(
            f"if {values[-1]}.requires_grad: {values[-1]}.sum().backward({retention(rng)})"
        )
    lines.append(f"return [{', '.join(results)}]")
    if reads_frames:
        names = sorted(set(re.findall(r"\bv\d\w*", "\n".join(lines))))
        if "for _" in (text := "".join(lines)) or "while" in text:  # stages are freed as a whole
            lines = [line.replace("backward()", "backward(retain_graph=True)") for line in lines]
        lines[-1] = f"return variables({[rng.choice(names) for _ in results]})"
    uses = [[use(rng, len(results)) for _ in range(rng.randint(1, 5))] for _ in range(CALLS)]
    kinds, varies = ("plain", "leaf", "history"), rng.random() < 0.3
    first = 3, rng.choice(kinds)
    inputs = [(rng.randint(2, 5), rng.choice(kinds)) if varies else first for _ in range(CALLS)]
    return Program(seed, lines, uses, inputs, rng.choice([None, None, None, True]))


def slope(value, leaf, create_graph):
    return torch.autograd.grad(
        value.sin().sum(), leaf, create_graph=create_graph, retain_graph=True
    )[0]


@rushlight.wrap
def variables(names):
    found = sys._getframe(1).f_locals
    return [found[name] for name in names]


def loss(result):
    scales = torch.arange(1.0, result.numel() + 1, dtype=torch.float64).view(result.shape)
    return (result * scales.cos()).sum()


def step(weight):
    with torch.no_grad():
        weight.mul_(0.9)


def play(program, compile):
    """What the caller sees, as a list."""
    torch.manual_seed(program.seed)
    seen, hooks = [], {}
    weights = {name: (0.5 * torch.randn(4, 4).double()).requires_grad_() for name in WEIGHTS}

    def see(value):
        leaves = tree_flatten(value)[0]
        seen.extend([x.detach().clone() if torch.is_tensor(x) else x for x in leaves])

    def hook(name):
        def halve(gradient):
            hooks.setdefault(name, []).append(None if gradient is None else gradient.clone())
            return None if gradient is None else gradient / 2

        return halve

    def second(total, target):
        (first,) = torch.autograd.grad(total, target, create_graph=True)
        sources = [*weights.values(), target]
        # The sum keeps it differentiable where the gradient itself is a constant.
        curvature = first.square().sum() + total
        return torch.autograd.grad(curvature, sources, retain_graph=True, materialize_grads=True)

    names = {"torch": torch, "F": F, "Cube": Cube, "Reverse": Reverse, "slope": slope}
    names |= {"func": torch.func, "Squash": Squash, "variables": variables, **weights}
    exec(program.source(), names)
    function = compile(names["function"], dynamic=program.dynamic)
    tools = dict(see=see, hook=hook, second=second, loss=loss, step=step, grad=torch.autograd.grad)
    for (rows, kind), uses in zip(program.inputs, program.uses, strict=True):
        leaf = torch.randn(rows, 4).double().requires_grad_(kind != "plain")
        x = (leaf @ weights["w0"]).sin() if kind == "history" else leaf
        try:
            results = function(x)
        except RuntimeError:
            seen.append("the call raises")
            continue
        see([(r, r.requires_grad, r.is_leaf) for r in results])
        for line in uses:
            seen.append(line)
            try:
                exec(line, {"r": results, "x": x, **weights, **tools})
                tensors = (*results, leaf, *weights.values())
                see([x.grad for x in tensors if x.is_leaf or x.retains_grad])
            except RuntimeError:
                # How much of a backward pass precedes its failure is up to the engine.
                seen.append("raises")
                hooks.clear()
                for weight in weights.values():
                    weight.grad = None
                break
            see([results, sorted(hooks.items())])
            hooks.clear()
    return seen


def difference(program, backend, statistics=None):
    """The first thing that the caller sees otherwise than in eager, or None."""
    compiled = []

    def compile(function, **options):
        compiled.append(rushlight.compile(function, backend=backend, **options))
        return compiled[-1]

    # So that short loops run in stages too, and small tensors are sometimes held as large ones are.
    with (
        warnings.catch_warnings(action="ignore"),
        mock.patch.multiple(_rolling, _MOST_NESTED_OPERATORS=50, _MOST_OPEN_OPERATORS=20),
        mock.patch.object(_stages, "_MOST_COPIED", 100 if program.seed % 4 else 0),
        mock.patch.object(_budget, "_HOST_CALL", 0),  # or tiny programs give way to Python
    ):
        expected = play(program, lambda function, **_: function)
        actual = play(program, compile)
    if statistics is not None:
        statistics.append(rushlight.stats(compiled[0]))
    line = "the call"
    for ours, eagers in zip(actual, expected, strict=False):
        if torch.is_tensor(ours) and torch.is_tensor(eagers):
            same = ours.shape == eagers.shape and torch.allclose(ours, eagers, rtol=1e-7, atol=1e-7)
        else:
            same = type(ours) is type(eagers) and ours == eagers
        if not same:
            return f"after {line}: {ours} where eager has {eagers}"
        line = eagers if isinstance(eagers, str) else line
    return None if len(actual) == len(expected) else "the caller sees more or less"
