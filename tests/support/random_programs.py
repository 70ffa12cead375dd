"""Seeded random programs, and their comparison with eager.

    python tests/support/random_programs.py --first 0 --count 20000 --backend reference

Every value is an integer, and small wherever it is summed, so results must be equal whatever the
order of a sum. The writer avoids what eager leaves undefined, such as an in-place operator whose
operands partly overlap.
"""

import argparse
import random
import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from types import SimpleNamespace

import torch

import rushlight

SMALL = 64  # times the most elements that are ever summed, this is exact in float32
UNBOUNDED = 2**64
NARROW = (torch.bfloat16, torch.float16)
DTYPES = (
    *[torch.float32] * 8,
    *[torch.int64] * 2,
    *(torch.float64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool, *NARROW),
)
# A statement is kept if it runs at both of these sizes, so that it suits most others too.
TRIAL_SIZES = ({"n": 5, "m": 7}, {"n": 8, "m": 6})
MOST_TRIAL_ELEMENTS = 250
SHAPES = ("nm", "nm", "nm", "mn", "nn", "n", "m", "n1", "1m", "n4", "4m", "2nm", "nm3", "", "44")
LAYOUTS = ("dense", "dense", "dense", "dense", "transposed", "stepped", "offset")
OVERLAPS = ("{0}", "{0}[1:]", "{0}.transpose(0, -1)", "{0}[..., ::2]", "{0}.view({0}.shape)")


def in_place(tensor):
    return tensor


@dataclass
class Memory:
    """What several variables may be views of."""

    bound: int


@dataclass
class Variable:
    name: str
    memory: Memory
    repeats: bool = False  # two of its elements may lie in one place


@dataclass
class TensorForm:
    shape: str
    dtype: torch.dtype
    layout: str

    def make(self, sizes, generator):
        shape = [sizes[letter] if letter.isalpha() else int(letter) for letter in self.shape]
        layout = self.layout if shape else "dense"
        if layout == "transposed":
            shape.reverse()
        elif layout != "dense":
            shape[-1] = 2 * shape[-1] if layout == "stepped" else shape[-1] + 3
        low, high = {torch.bool: (0, 2), torch.uint8: (0, 8)}.get(self.dtype, (-7, 8))
        tensor = torch.randint(low, high, shape, generator=generator).to(self.dtype)
        if layout == "transposed":
            return tensor.permute(*reversed(range(len(shape))))
        if layout == "dense":
            return tensor
        return tensor[..., ::2] if layout == "stepped" else tensor[..., 3:]


@dataclass
class Program:
    seed: int
    inputs: list[TensorForm]
    state: list[TensorForm]
    overlap: str | None  # makes one more input out of the first
    dynamic: bool | None
    calls: list[dict[str, int]]
    source: str = ""

    @property
    def parameters(self):
        return [f"x{k}" for k in range(len(self.inputs) + bool(self.overlap))]

    def arguments(self, sizes, generator, place=in_place):
        tensors = [place(form.make(sizes, generator)) for form in self.inputs]
        if self.overlap:
            tensors.append(eval(self.overlap.format("x"), {"x": tensors[0]}))
        return tensors

    def new_state(self, sizes, generator):
        tensors = {f"t{k}": form.make(sizes, generator) for k, form in enumerate(self.state)}
        own = torch.Generator().manual_seed(self.seed)
        return SimpleNamespace(generator=own, steps=0, **tensors)

    def function(self):
        scope = {"torch": torch, "random": random}
        exec(compile(self.source, f"<program {self.seed}>", "exec"), scope)
        return scope["program"]

    def __str__(self):
        forms = "".join(f"# {form}\n" for form in (*self.inputs, *self.state))
        return (
            f"# seed {self.seed}, dynamic={self.dynamic}, overlap={self.overlap}\n"
            f"# sizes {[(sizes['n'], sizes['m']) for sizes in self.calls]}\n{forms}{self.source}"
        )


class Unsuitable(Exception):
    """The statement does not fit the variables that were picked for it."""


class Writer:
    def __init__(self, program, choices):
        self.choices, self.pick = choices, choices.choice
        self.lines, self.depth, self.count = [], 1, 0
        # Half of the programs dwell on a few kinds of statement, whose interplay is otherwise rare.
        few = [Writer.copy, Writer.update_part, *choices.sample(self.KINDS, 3)]
        self.kinds = few if self.chance(0.5) else self.KINDS
        generator = torch.Generator().manual_seed(program.seed)
        self.trials = []
        for sizes in TRIAL_SIZES:
            scope = dict(zip(program.parameters, program.arguments(sizes, generator), strict=True))
            state = program.new_state(sizes, generator)
            self.trials.append({"torch": torch, "random": random, "s": state, "k": 2, **scope})
        self.variables = [Variable(name, Memory(8)) for name in program.parameters]
        if program.overlap:
            self.variables[-1].memory = self.variables[0].memory
        for k in range(len(program.state)):
            self.define(f"s.t{k}", 8)

    def chance(self, probability):
        return self.choices.random() < probability

    def example(self, variable):
        return self.trials[0][variable.name]

    def variable(self, rank=0, fits=lambda _: True):
        """Recent ones are likelier, which makes chains."""
        suitable = [v for v in self.variables if self.example(v).dim() >= rank and fits(v)]
        if not suitable:
            raise Unsuitable
        return self.pick(suitable[-3:] if self.chance(0.5) else suitable)

    def target(self, rank=0):
        return self.variable(rank, lambda v: not v.repeats)

    def partner(self, other, into=False):
        def broadcasts(variable):
            for trial in self.trials:
                ours, theirs = trial[variable.name].shape, trial[other.name].shape
                if into and len(ours) > len(theirs):
                    return False
                for a, b in zip(reversed(ours), reversed(theirs), strict=False):
                    if a not in (b, 1) and (into or b != 1):
                        return False
            return True

        return self.variable(fits=broadcasts)

    def dim(self, variable):
        return self.choices.randrange(self.example(variable).dim())

    def small(self, variable):
        if variable.memory.bound <= SMALL or self.example(variable).dtype == torch.bool:
            return variable.name
        return f"{variable.name}.{self.pick(['fmod(7)', 'clamp(0, 9)', 'remainder(5)'])}"

    def summable(self, variable):
        narrow = self.example(variable).dtype in NARROW
        return self.small(variable) + (".float()" if narrow else "")

    def source_for(self, target):
        other = self.partner(target, into=True)
        text = self.small(other)
        if self.example(other).dtype != self.example(target).dtype:
            text += f".to({target.name}.dtype)"
        return f"{text}.clone()" if other.memory is target.memory else text

    def number(self):
        computed = ["k", "random.randint(0, 3)", "s.steps % 3"]
        if self.chance(0.7):
            return str(self.choices.randint(1, 3))
        if self.chance(0.6):
            return f"({self.pick(computed)})"
        if self.chance(0.5):
            variable = self.variable(1)
            return f"({variable.name}.shape[{self.dim(variable)}] % 4)"
        return f"(int({self.summable(self.variable())}.sum()) % 4)"

    def mask(self, variable):
        return f"({variable.name} {self.pick(['>', '<=', '!='])} {self.choices.randint(0, 3)})"

    def indices(self, variable, dim, source=None):
        size = f"{variable.name}.shape[{dim}]"
        if source is None and self.chance(0.25):
            return f"torch.randint(max({size}, 1), ({self.number()},){self.generator()})"
        source = source or self.variable(fits=lambda v: self.example(v).dim() == 1)
        whole = f"{self.small(source)}.long()"
        if self.chance(0.08):
            return f"({whole} % ({size} + 1))"  # sometimes out of range
        return f"({whole} % max({size}, 1))"

    def generator(self):
        return self.pick(["", ", generator=s.generator"])

    def subscript(self, variable):
        def part():
            if self.chance(0.2):
                return self.pick(["0", "-1", "0", "1", "k"])
            start = self.pick(["", "", "", "1", "-2", self.number()])
            stop = self.pick(["", "", "", "-1", "3", self.number()])
            return f"{start}:{stop}{self.pick(['', '', '', ':2', ':3'])}"

        return ", ".join(part() for _ in range(self.dim(variable) + 1))

    def emit(self, line, defined=None):
        code = compile(line, "<trial>", "exec")
        for trial in self.trials:
            try:
                exec(code, trial)
            except (RuntimeError, IndexError, TypeError, ValueError, ZeroDivisionError):
                raise Unsuitable from None
            if defined and (
                trial[defined].numel() > MOST_TRIAL_ELEMENTS or trial[defined].dim() > 4
            ):
                raise Unsuitable
        self.lines.append("    " * self.depth + line)

    def define(self, expression, bound=0, view_of=None, repeats=False):
        name = f"v{self.count}"
        self.emit(f"{name} = {expression}", name)
        self.count += 1
        memory = view_of.memory if view_of else Memory(bound)
        self.variables.append(Variable(name, memory, repeats or bool(view_of and view_of.repeats)))
        return self.variables[-1]

    def write(self, target, line, growth=SMALL):
        self.emit(line)
        target.memory.bound += growth

    def slice(self):
        a = self.variable(1)
        self.define(f"{a.name}[{self.subscript(a)}]", view_of=a)

    def rearrange(self):
        a = self.variable(1)
        d, e, rank = self.dim(a), self.dim(a), self.example(a).dim()
        forms = [
            f"transpose({d}, {e})",
            f"permute({self.choices.sample(range(rank), rank)})",
            f"unsqueeze({self.choices.randint(0, rank)})",
            f"squeeze({d})",
            "reshape(-1)",
            "view(-1)",
            f"flatten({min(d, e)}, {max(d, e)})",
            f"reshape({a.name}.shape[::-1])",
            f"unflatten({d}, (2, {a.name}.shape[{d}] // 2))",
            f"diagonal({self.pick([0, 1, -1])}, {d}, {e})",
            f"chunk(2, {d})[-1]",
            f"split(2, {d})[0]",
            f"narrow({d}, {self.number()}, 1)",
            "contiguous()",
            "detach()",
        ]
        self.define(f"{a.name}.{self.pick(forms)}", view_of=a)

    def repeat(self):
        a = self.variable(1)
        forms = [
            f"unfold({self.dim(a)}, {self.pick([2, 3])}, {self.pick([1, 2, 3])})",
            f"expand(2, *{a.name}.shape)",
            f"unsqueeze(-1).expand(*{a.name}.shape, {self.number()})",
            f"expand_as({self.partner(a).name})",
        ]
        self.define(f"{a.name}.{self.pick(forms)}", view_of=a, repeats=True)

    def reinterpret(self):
        a = self.variable(1, lambda v: self.example(v).dtype != torch.bool)
        dtype = self.pick([torch.int16, torch.int32, torch.int64, torch.uint8])
        if self.example(a).is_floating_point():
            # Adding zero settles the sign of zeros, which depends on the order of a sum.
            self.define(f"({a.name} + 0.0).view({dtype})", UNBOUNDED)
        else:
            self.define(f"{a.name}.view({dtype})", view_of=a)
            a.memory.bound = UNBOUNDED

    def copy(self):
        a = self.variable()
        self.define(f"{a.name}.clone()", a.memory.bound)

    def unary(self):
        a = self.variable()
        x = self.small(a)
        forms = [
            f"-{x}",
            f"{x}.abs()",
            f"{x}.relu()",
            f"{x}.clone()",
            f"{x} + {self.number()}",
            f"{x} * {self.number()}",
            f"{x} // 2",
            f"({x} / 3).floor()",
            f"{x}.abs().float().sqrt().round()",
            f"{x}.to({self.pick(DTYPES)}, copy=True)",
            f"torch.full_like({x}, {self.number()})",
            self.mask(a),
        ]
        text = self.pick(forms)
        self.define(text, 256 if "uint8" in text else 3 * min(a.memory.bound, SMALL) + 3)

    def binary(self):
        a = self.variable()
        b = self.partner(a)
        x, y = self.small(a), self.small(b)
        first, second = min(a.memory.bound, SMALL), min(b.memory.bound, SMALL)
        if self.chance(0.2):
            self.define(f"{x} * {y}", first * second)
            return
        forms = [
            f"{x} + {y}",
            f"{x} + {y}",
            f"{x} - {y}",
            f"torch.maximum({x}, {y})",
            f"torch.where({self.mask(b)}, {x}, {y})",
            f"{x}.masked_fill({self.mask(b)}, 1)",
            f"{x}.lt({y})",
            f"{x} ^ {y}",
        ]
        self.define(self.pick(forms), 2 * max(first, second))

    def reduce(self):
        a = self.variable(1)
        x, d, keep = self.summable(a), self.dim(a), self.chance(0.5)
        forms = [
            *[f"{x}.sum({d}, keepdim={keep})"] * 3,
            f"{x}.sum()",
            f"{x}.sum((0, -1), keepdim={keep})",
            f"{x}.amax({d}, keepdim={keep})",
            f"{x}.min({d}, keepdim={keep})[{self.pick([0, 1])}]",
            f"{x}.argmax({d})",
            f"{self.mask(a)}.any({d}, keepdim={keep})",
            f"{x}.cumsum({d})",
            f"{x} - {x}.amax({d}, keepdim=True)",
            f"{x} + {x}.sum(-1, keepdim=True)",
        ]
        self.define(self.pick(forms), UNBOUNDED)

    def multiply(self):
        a = self.variable(1)
        b = self.variable(1, lambda v: self.example(a).shape[-1] in self.example(v).shape[-2:])
        x, y = (f"{v.name}.clamp(-7, 7).float()" for v in (a, b))
        self.define(f"{x} @ {y}{self.pick(['', '.mT'])}", UNBOUNDED)

    def move(self):
        a = self.variable(1)
        b = self.partner(a)
        x, y, d = self.small(a), self.small(b), self.dim(a)
        forms = [
            f"torch.cat([{x}, {y}], {d})",
            f"torch.cat([{x}[1:], {y}, {x}[:1]])",
            f"torch.stack([{x}, {y}], {d})",
            f"{x}.flip({d})",
            f"{x}.roll({self.number()}, {d})",
            f"torch.nn.functional.pad({x}, (1, {self.number()}))",
            f"{x}.tril({self.pick([0, 1])})",
            f"{x}.sort(dim={d}, stable=True)[0]",
            f"torch.arange({x}.shape[{d}]) % 5",
            f"{x}.new_zeros({x}.shape)",
        ]
        self.define(self.pick(forms), min(max(a.memory.bound, b.memory.bound), SMALL))

    def gather(self):
        a = self.variable(1)
        d = self.dim(a)
        forms = [
            lambda: f"[{':, ' * d}{self.indices(a, d)}]",
            lambda: f".index_select({d}, {self.indices(a, d)})",
            lambda: f".gather({d}, {self.indices(a, d, self.partner(a, into=True))})",
            lambda: f"[{self.indices(a, 0)}, {self.indices(a, 1)}]",
            lambda: f"[{self.mask(a)}]",
            lambda: f"[{self.mask(self.variable(1))}]",
        ]
        self.define(a.name + self.pick(forms)(), a.memory.bound)

    def draw(self):
        shape, generator = f"{self.variable().name}.shape", self.generator()
        forms = [
            f"(torch.rand({shape}{generator}) * 8).floor()",
            f"torch.randint(-3, 4, {shape}{generator})",
            f"torch.bernoulli(torch.full({shape}, 0.5){generator})",
            f"torch.randperm({shape}[0]{generator}) % 8",
        ]
        self.define(self.pick(forms), 8)

    def update(self):
        a = self.target()
        forms = [
            lambda: f"{a.name}.add_({self.source_for(a)})",
            lambda: f"{a.name} -= {self.source_for(a)}",
            lambda: f"{a.name}.copy_({self.source_for(a)})",
            lambda: f"{a.name} += {self.number()}",
            lambda: f"{a.name}.neg_()",
            lambda: f"{a.name}.clamp_(0, 3)",
            lambda: f"{a.name}.fill_({self.number()})",
            lambda: f"{a.name}.random_(0, 2{self.generator()})",
            lambda: f"{a.name}.masked_fill_({self.mask(self.partner(a, into=True))}, 1)",
            lambda: f"{a.name}[{self.mask(a)}] = {self.number()}",
            lambda: f"{a.name}[{self.mask(a)}] += 1",
            lambda: f"{a.name}.copy_({a.name}.flip({self.pick([0, -1])}))",
            lambda: f"{a.name}.copy_({a.name}.mT.clone())",
        ]
        self.write(a, self.pick(forms)())

    def update_part(self):
        a = self.target(1)
        before = ":, " * self.dim(a)
        forms = [
            lambda: f"{a.name}[{self.subscript(a)}] = {self.number()}",
            lambda: f"{a.name}[{self.subscript(a)}] += {self.number()}",
            lambda: f"{a.name}[{self.subscript(a)}] = {self.source_for(a)}",
            lambda: f"{a.name}[{before}1:] = {a.name}[{before}:-1].clone()",
            lambda: f"{a.name}[{before}:-1] = {a.name}[{before}1:] + 1",
            lambda: f"{a.name}[{before}0] = {a.name}[{before}-1].clone()",
        ]
        self.write(a, self.pick(forms)())

    def scatter(self):
        a = self.variable(1, lambda v: not v.repeats and self.example(v).dtype not in NARROW)
        d = self.dim(a)
        if a.memory.bound > 1024 and self.example(a).is_floating_point():
            raise Unsuitable
        like = self.partner(a, into=True)
        forms = [
            lambda: f"{a.name}[{':, ' * d}{self.indices(a, d)}] = {self.number()}",
            lambda: f"{a.name}[{':, ' * d}{self.indices(a, d)}] += 1",
            lambda: f"{a.name}[torch.randperm(len({a.name}))] = {self.source_for(a)}",
            lambda: f"{a.name}.index_fill_({d}, {self.indices(a, d)}, 1)",
            lambda: f"{a.name}.index_add_({d}, {self.indices(a, d)}, {self.source_for(a)})",
            lambda: f"{a.name}.scatter_({d}, {self.indices(a, d, like)}, 1)",
            lambda: f"{a.name}.scatter_add_({d}, {self.indices(a, d, like)}, {self.source_for(a)})",
        ]
        self.write(a, self.pick(forms)(), growth=UNBOUNDED)

    def update_state(self):
        self.emit("s.steps += 1")

    def branch(self):
        if self.depth > 2:
            raise Unsuitable
        a = self.variable()
        condition = self.pick(
            [
                f"{self.summable(a)}.sum() % 2 == 0",
                f"{self.summable(a)}.sum().item() > 0",
                f"torch.rand((){self.generator()}) < 0.5",
                "random.random() < 0.5",
                f"{a.name}.numel() % 2",
                f"{self.number()} > 1",
            ]
        )
        merged = self.variable()
        merged = self.define(merged.name, view_of=merged)
        for opening in (f"if {condition}:", "else:")[: self.choices.randint(1, 2)]:
            self.lines.append("    " * self.depth + opening)
            outer = list(self.variables)
            self.depth += 1
            self.statements(self.choices.randint(1, 2))
            if self.chance(0.5) and self.example(merged).dtype != torch.bool:
                self.write(merged, f"{merged.name} = {merged.name} + 1", growth=1)
            self.depth -= 1
            self.variables = outer

    KINDS = (
        *(slice, rearrange, binary, update) * 4,
        *(unary, reduce, update_part) * 3,
        *(move, gather, scatter, branch) * 2,
        *(copy, repeat, reinterpret, multiply, draw, update_state),
    )

    def statements(self, count):
        while count:
            try:
                self.pick(self.kinds)(self)
                count -= 1
            except Unsuitable:
                pass


def sizes_of_calls(choices, large):
    def sizes():
        if large:
            rows, columns = choices.randint(100, 190), choices.choice([128, 130, 171, 200])
            return {"n": rows, "m": columns}
        return {
            name: choices.choice([0, 1, 1, *range(2, 10), *range(2, 10), 17, 33]) for name in "nm"
        }

    first = sizes() if large else {name: choices.randint(2, 9) for name in "nm"}
    if choices.random() < 0.3:
        return [first] * 4
    return [first, first, *(sizes() for _ in range(2 if large else 4)), first]


def generate(seed, large=False):
    """`large` programs have enough elements for tiles and threads."""
    choices = random.Random(seed)

    def forms(count):
        return [TensorForm(*map(choices.choice, (SHAPES, DTYPES, LAYOUTS))) for _ in range(count)]

    inputs = forms(choices.randint(1, 3))
    inputs[0].shape = inputs[0].shape or "nm"
    program = Program(
        seed,
        inputs,
        state=forms(choices.randint(0, 2)),
        overlap=choices.choice(OVERLAPS) if choices.random() < 0.15 else None,
        dynamic=choices.choice([None, None, True]),
        calls=sizes_of_calls(choices, large),
    )
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    with warnings.catch_warnings(action="ignore"):
        writer = Writer(program, choices)
        writer.statements(choices.randint(2, choices.choice([8, 12, 12, 24])))
    results = [writer.variables[-1], *(writer.variable() for _ in range(choices.randint(0, 3)))]
    lines = [
        f"def program(s, k, {', '.join(program.parameters)}):",
        *writer.lines,
        f"    return [{', '.join(variable.name for variable in results)}]\n",
    ]
    program.source = "\n".join(lines)
    return program


@dataclass
class Observation:
    """All that a caller can see after one call."""

    error: str | None
    tensors: dict[str, torch.Tensor]
    generators: tuple
    steps: int

    def layouts(self):
        """For each tensor: its form, and the first one that is the same object or storage."""
        objects, storages, layouts = {}, {}, {}
        for name, tensor in self.tensors.items():
            layout = [tensor.dtype, tuple(tensor.shape), objects.setdefault(id(tensor), name)]
            if tensor.numel():
                pairs = zip(tensor.shape, tensor.stride(), strict=True)
                owner = storages.setdefault(tensor.untyped_storage().data_ptr(), name)
                layout += [[step for size, step in pairs if size > 1], owner]
                layout.append(tensor.storage_offset())
            layouts[name] = layout
        return layouts


def observe(program, function, place=in_place):
    """Makes the program's calls. `place` may move each input's storage elsewhere."""
    data = torch.Generator().manual_seed(program.seed)
    torch.default_generator.manual_seed(program.seed)
    random.seed(program.seed)
    state = program.new_state(program.calls[0], data)
    for number, sizes in enumerate(program.calls):
        # New tensors, so that values stay small and earlier observations stay as they were.
        for k, form in enumerate(program.state):
            setattr(state, f"t{k}", place(form.make(sizes, data)))
        arguments = program.arguments(sizes, data, place)
        results, error = [], None
        try:
            results = function(state, (number + 1) // 2 % 3, *arguments)
        except (rushlight.CaptureError, rushlight.FallbackWarning):
            raise
        except Exception as raised:
            error = type(raised).__name__
        tensors = dict(zip(program.parameters, arguments, strict=True))
        tensors |= {f"s.t{k}": getattr(state, f"t{k}") for k in range(len(program.state))}
        tensors |= {f"result {k}": result for k, result in enumerate(results)}
        generators = [
            generator.get_state().numpy().tobytes()
            for generator in (torch.default_generator, state.generator)
        ]
        yield Observation(error, tensors, (*generators, random.getstate()), state.steps)


def first_difference(ours, eagers):
    if ours.error != eagers.error:
        return f"exception: {ours.error} where eager has {eagers.error}"
    expected = eagers.layouts()
    for name, layout in ours.layouts().items():
        if layout != expected[name]:
            return f"layout: {name} has {layout} where eager has {expected[name]}"
    for name, tensor in ours.tensors.items():
        if not torch.equal(tensor, eagers.tensors[name]):
            return f"values: {name} is\n{tensor}\nwhere eager has\n{eagers.tensors[name]}"
    if ours.generators != eagers.generators:
        return "generators: their states differ"
    return f"steps: {ours.steps}, not {eagers.steps}" if ours.steps != eagers.steps else None


def difference(program, backend, tally=None, place=in_place):
    """How the compiled program differs from eager, or None."""
    function = program.function()
    compiled = rushlight.compile(function, fullgraph=True, backend=backend, dynamic=program.dynamic)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", rushlight.FallbackWarning)
        expected = list(observe(program, function))
        try:
            actual = list(observe(program, compiled, place))
        except (rushlight.CaptureError, rushlight.FallbackWarning) as error:
            return f"refusal: {error}"
    if tally is not None:
        tally.update(calls=len(expected), errors=sum(bool(call.error) for call in expected))
    for number, pair in enumerate(zip(actual, expected, strict=True)):
        if found := first_difference(*pair):
            return f"{found} (call {number})"
    return None


def shrink(program, backend):
    """Drops the lines that the difference does not need."""
    kind = difference(program, backend).split(":")[0]
    lines = program.source.splitlines()
    for index in reversed(range(1, len(lines) - 1)):
        shorter = lines[:index] + lines[index + 1 :]
        program.source = "\n".join(shorter)
        try:
            if (difference(program, backend) or "").startswith(kind):
                lines = shorter
        except SyntaxError:
            pass
    program.source = "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--backend", default="native", choices=["native", "reference", "eager"])
    parser.add_argument("--large", action="store_true", help="sizes that are tiled and threaded")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--verbose", action="store_true", help="name each seed, to find a crash")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.set_printoptions(threshold=60, linewidth=120)
    tally = Counter()
    for seed in range(options.first, options.first + options.count):
        if options.verbose:
            print(f"seed {seed}", file=sys.stderr, flush=True)
        program = generate(seed, options.large)
        found = difference(program, options.backend, tally)
        tally.update(programs=1, differences=int(bool(found)))
        if found:
            shrink(program, options.backend)
            print(f"{program}\n# => {difference(program, options.backend)}\n", flush=True)
    print(dict(tally))
    return bool(tally["differences"])


if __name__ == "__main__":
    sys.exit(main())
