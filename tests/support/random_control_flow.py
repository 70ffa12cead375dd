"""Writes seeded programs of nested branches and loops whose Python state differs by path.

All numbers stay small and whole, or halves, so every result is exact. As a script it checks many:
`python tests/support/random_control_flow.py FIRST COUNT [BACKEND] [wraps]`.
"""

import collections
import contextlib
import itertools
import random
import re
import sys
import types
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import rushlight
from helpers import Snapshot, assert_same_rows, attempt, fallbacks, play
from rushlight._driver import _budget
from rushlight._record import _keeping
from rushlight._record._paths import Staging
from rushlight._report._facts import blocks_of

CALLS = 14
EXCUSES = "plain value|keep interrupting|cost more than they save"

TESTS = [
    "torch.rand(1).item() < 0.5",
    "torch.rand(()) < 0.3",
    "random.random() < 0.6",
    "{t}.sum() % 2 == 0",
    "({t} > 3).any()",
    "{n} % 2",
    "{n} > 2 and random.random() < 0.5",
    "{f}",
    "not {f} or torch.rand(()) < 0.5",
    "{t} is {t}",
    "len({l}) % 2",
    "state.count % 3 == 0",
    "'a' in table",
]

STATEMENTS = {
    "tensors": [
        "{t} = ({t} + {t}) % 7",
        "{t} = ({t} * 2 + {n}) % 7",
        "{t} = torch.randint(7, (4,)).float()",
        "{t} = {t}.flip(0)",
        "{t} = torch.special.i0({t} * 0).round() + {t} % 5",
        "{t} = {t}[{t} > 1].sum() % 7 + {t} * 0",
    ],
    "aliases": ["{t} = {t}", "{t} = {t}.view(4)", "{t}, b = b, a", "{t} = x", "{t} = {t}.clone()"],
    "writes": [
        "{t}.add_(1).remainder_(7)",
        "{t}[{n} % 4] = 3",
        "{t}[1:3].mul_(2).remainder_(7)",
        "state.buffer.copy_({t} % 3)",
        "{t} = (state.buffer + 1) % 7",
    ],
    "counters": [
        "{n} += 1",
        "{n} = {n}",
        "{n} = ({n} * 3 + {n}) % 11",
        "{n} = int({t}[0].item())",
        "{n} = random.randrange(4)",
        "{n} = 0",
        "half += 0.5",
        "{t} = ({t} + half * 2) % 7",
        "bump()",
        "{n} = [3, 1, 2][{n} % 3]",
    ],
    "flags": [
        "{f} = not {f}",
        "{f} = True",
        "{f} = {n} > 1",
        "{f} = None",
        "{f} = bool({t}[0] > 2)",
    ],
    "lists": [
        "{l}.append({t})",
        "{l}.append(({t} + 1) % 7)",
        "{l}.append(({t} + 1) % 7)",
        "{t} = {l}[-1] if {l} else {t}",
        "{t} = torch.stack({l}).sum(0) % 7 if {l} else {t}",
        "{n} = len({l})",
        "state.log.append({n})",
    ],
    "rebound lists": ["{l} = {l}", "{l} = []", "{l} = {l}[-1:]", "{l} and {l}.pop()"],
    "attributes": [
        "state.count += 1",
        "state.held = {t}",
        "{t} = state.held",
        "{n} = state.count % 5",
        "setattr(state, 'extra', {n})",
        "box.value = {n}",
        "{n} = box.value",
        "box = types.SimpleNamespace(value=box.value + 1)",
    ],
    "containers": [
        "table['a'] = {n}",
        "table.pop('a', None)",
        "{n} = table.get('a', 2)",
        "state.table['k'] = state.table['k'] + 1",
        "state.slots[{n} % 2] = {n}",
        "pair = ({t}, {n})",
        "{t}, {n} = pair",
    ],
    "records": [
        "rows.append(({t}, {n}))",
        "rows.append((({t} + 1) % 7, {n}))",
        "notes.append({{'t': {t}, 'n': {n}}})",
        "notes.append({{'t': ({t} * 2) % 7, 'n': {n}}})",
        "{t} = torch.stack(next(zip(*rows))).sum(0) % 7 if rows else {t}",
        "{t} = torch.stack([each['t'] for each in notes]).sum(0) % 7 if notes else {t}",
        "{t}, {n} = rows[{n} % len(rows)] if rows else pair",
        "{t} = notes[0]['t'] + 0 if notes else {t}",
        "notes and notes[-1].update(n={n})",
        "{l}.append({t})",
        "{t} = {l}[len({l}) // 2] if {l} else {t}",
    ],
    "growth": [
        "tail = torch.cat([tail, {t}[None]])",
        "tail = torch.cat([tail, tail[-1:] + 1]) % 7",
        "{t} = tail.sum(0) % 7",
        "{t} = tail[-1]",
        "{n} = len(tail) % 5",
        "tail = tail[-2:]",
    ],
    "iterators": ["{n} = next(source)", "{n} = next(steps, 1)", "{t} = maybe({t}, {n})"],
}

# Each of the wrapped functions below also notes what it sees, so the order of effects is compared.
WRAPPED = [
    "note({t}, {n})",
    "note({l}, table, box, cell)",
    "{t} = outside({t}, {n})",
    "{n} = count()",
    "scribble({t})",
    "scribble(state.buffer)",
    "fill({l}, table, box, {t})",
    "hold({t})",
    "{n} = draw()",
    "check({n})",
    "run(bump)",
    "{n} = run(lambda: {n} + 1) % 5",
    "{t} = nested({t}, {n})",
    "{n} = sum(count() for _ in range(2)) % 5",
    "{n} = [note(k) or k for k in range(3)][{n} % 3]",
    "{n} = Noisy({n}).value",
    "{t} = [{t}, {t}][{n} % 2][[0, 1, 2, {n} + 1]]",
]
# These become calls into Python unasked.
WRAPPED += [
    "{n} = int(state.visits[{n} % 4]) % 5",
    "state.visits[{n} % 4] += {t}[0].item()",
    "{t} = ({t} + torch.from_numpy(state.visits % 3)) % 7",
    "{t} = {t}[np.arange(4)[::-1].copy()]",
    "{t} = ({t} * np.float32({n} % 3) + state.visits[1]) % 7",
    "{t} = torch.as_tensor(in_numpy({t}.detach().numpy(), {n}))",
    "{t} = hiding({t}, {n})",
    "{n} = next(state.serial) % 5",
    "state.text = 'n%d' % next(state.serial)",
    "{n} = len(state.text + str({n}))",
    "{f} = state.text.endswith('3')",
    "state.seen.append(state.text)",
    "{n} = state.table['kq'[len(state.text) // 3]] % 3",
]
WRAPPED_LOOPS = [
    "for j in np.arange(2).tolist():",
    "for j in noting(2):",
    "for j, _ in enumerate(zip('ab', (1, 2, 3))):",
    "for j in {'a': 1, 'b': 2}.values():",
    "for j in map(abs, (-1, 2)):",
    "for j in reversed([1, 2]):",
]
BLOCKS = ["with torch.no_grad():", "with torch.inference_mode(False):", "with bracket():"]
BLOCKS += ["with Noisy(1):", "with contextlib.suppress(KeyError):"]
UNREAD = ["{t}", "{t} + 1", "{t}[1:]", "{t} > 2", "{t}.sum().item() > 9", "{t}[{t} > 2]", "{n}"]
UNREAD += ["{n} / 2", "{n} > 1", "{f}", "None", "'text'", "({t} * 2, {n})", "[{t}]", "{l}", "box"]
UNREAD += [
    "{{'key': {t} - 1}}",
    "state.buffer",
    "torch.ones(2, requires_grad=True)",
    "map(abs, ())",
]

OUTSIDE = """
@wrap
def note(*values):
    seen = repr(tree_map_only(torch.Tensor, torch.Tensor.tolist, values))
    state.seen.append((seen, state.count, len(state.log), torch.is_grad_enabled()))
    state.seen.append(repr(sys.exception()))

@wrap
def outside(tensor, number):
    note(tensor)
    return (tensor + number + state.buffer) % 7

@wrap
def count():
    state.count += 1
    state.table["k"] += 1
    return len(state.seen) % 4

@wrap
def scribble(tensor):
    tensor.detach().numpy()[len(state.seen) % 4] = 5

@wrap
def fill(items, table, box, tensor):
    items.append(tensor)
    table["a"], box.value = len(items) % 3, (box.value + 1) % 4

@wrap
def hold(tensor):
    state.held = tensor

@wrap
def draw():
    return random.randrange(2) + int(torch.randint(2, ()))

@wrap
def check(number):
    note(number)
    if random.random() < 0.1:
        raise KeyError(number)

@wrap
def run(function):
    return function()

def in_numpy(array, number):
    state.visits[0] += 1
    return (array + number) % 7

def hiding(*values):
    next(state.serial)
    return (values[0] * 2 + values[1]) % 7

def nested(tensor, number):
    try:
        return (outside(tensor * 2 % 7, number) + tensor) % 7
    finally:
        state.count += 1

@wrap
def log_variables():
    frame = sys._getframe(1)
    while frame.f_code.co_name != "function":
        frame = frame.f_back
    kinds = torch.Tensor, int, float, str, type(None), list, tuple, dict, types.SimpleNamespace
    found = sorted(frame.f_locals.items())
    found = {name: x if isinstance(x, kinds) else type(x).__name__ for name, x in found}
    state.frames.append(Snapshot(found).rows[:-3])

def noting(limit):
    try:
        for number in range(limit):
            note(number)
            yield number
    finally:
        state.table["k"] += 1

@contextlib.contextmanager
def bracket():
    state.count += 1
    try:
        yield
    finally:
        note("closed")

class Noisy:
    def __init__(self, number):
        self.number = (number + count()) % 4

    @property
    def value(self):
        note(self.number)
        return self.number

    def __enter__(self):
        note("enter")

    def __exit__(self, kind, *_):
        note(kind)
"""

PROLOGUE = """
def function(x, size):
    a, b, c = x + 1, x * 2 % 7, x
    i, j, half, cell = 0, size % 3, 0.0, 0
    f, g = False, True
    xs, ys, table, pair = [], [a], {}, (b, 1)
    box = types.SimpleNamespace(value=0)
    rows, notes, tail = [], [], x[None] + 0
    source, steps = count_to(5), iter([4, 2, 3])

    def bump():
        nonlocal cell
        cell += 1

"""

RESULTS = ["a", "b", "c", "i", "j", "half", "cell", "f", "g", "xs", "table", "box", "pair"]
RESULTS += ["torch.stack(xs) if xs else None", "torch.cat(ys) if ys else None"]
RESULTS += ["rows", "notes", "tail"]
LONG_LOOPS = [
    "for i in range(40):",
    "for _ in range(size):",
    "for _ in range(70):",
    "for c in (a + torch.arange(36.0)[:, None]) % 7:",
    "for i, c in enumerate(a.repeat(size + 30, 1)):",
    "for j, (i, _) in enumerate(zip(range(50), torch.zeros(45))):",
    "for _ in range(9):",
    "for c in (a + torch.arange(40.0)[:, None]).remainder(7).flatten().split(4):",
    "for c, i in batches:",
    "for half in [k / 2 for k in range(300)]:",
]


def count_to(limit):
    number = 0
    while True:
        number = (number + 1) % limit
        yield number


def maybe(tensor, number):
    return (tensor + number) % 7 if torch.rand(()) < 0.5 else tensor


class Names(dict):
    """Picks another variable of the kind each time a template asks for one."""

    def __init__(self, choice):
        self.choice = choice

    def __missing__(self, kind):
        return self.choice({"t": "abc", "n": "ij", "f": "fg", "l": ("xs", "ys")}[kind])


class Writer:
    """Each program keeps to a few kinds of state, so that its paths often do meet."""

    def __init__(self, seed, wraps):
        self.random = random.Random(seed)
        kinds = ["tensors", *self.random.sample(sorted(STATEMENTS), self.random.randint(1, 4))]
        self.statements = [statement for kind in kinds for statement in STATEMENTS[kind]]
        self.has_long_loop, self.wraps = False, wraps
        if wraps:
            self.statements += self.random.choices(WRAPPED, k=len(self.statements) // 2)

    def pick(self, templates):
        return self.random.choice(templates).format_map(Names(self.random.choice))

    def result(self):
        return f"return {', '.join(self.random.sample(RESULTS, self.random.randint(1, 6)))}"

    def loop(self, depth):
        heads = ["while torch.rand(()) < 0.6:", f"for k{depth} in range(3):", "for j in (1, 2):"]
        if self.wraps and self.random.random() < 0.3:
            return self.random.choice(WRAPPED_LOOPS)
        if not self.has_long_loop and not depth:
            heads += self.random.sample(LONG_LOOPS, 3)
        head = self.random.choice(heads)
        self.has_long_loop |= head in heads[3:]
        return head

    def guarded_block(self, depth, in_loop):
        body = self.block(depth + 1, in_loop)
        if self.random.random() < 0.5:
            return [self.random.choice(BLOCKS), *body]
        handler = self.random.choice(["except LookupError:", "except KeyError as e:", "finally:"])
        raises = [f"    if {self.pick(TESTS)}:", "        raise KeyError(i)"]
        return ["try:", *body, *raises, handler, *self.block(depth + 1, False)]

    def block(self, depth, in_loop):
        lines = []
        for _ in range(self.random.randint(2, 4) if not depth else self.random.randint(1, 3)):
            roll = self.random.random() * (0.6 if not depth else 1) + (depth > 2)
            if self.wraps and depth < 3 and self.random.random() < 0.2:
                lines += self.guarded_block(depth, in_loop)
            elif roll < 0.3:
                lines += [f"if {self.pick(TESTS)}:", *self.block(depth + 1, in_loop)]
                if self.random.random() < 0.4:
                    lines += ["else:", *self.block(depth + 1, in_loop)]
            elif roll < (0.5 if not depth else 0.36):
                lines += [self.loop(depth), *self.block(depth + 1, True)]
            elif 0.5 < roll < 0.53:
                lines += ["try:", *self.block(depth + 1, in_loop)]
                lines += [f"    if {self.pick(TESTS)}:", "        raise KeyError"]
                lines += ["except KeyError:", *self.block(depth + 1, in_loop)]
            elif 0.53 < roll < 0.58 and depth:
                leave = self.random.choice(["break", "continue"]) if in_loop else self.result()
                lines += ["if torch.rand(()) < 0.1:", f"    {leave}"]
            else:
                lines.append(self.pick(self.statements))
        return [f"    {line}" for line in lines]


def generate(seed, wraps):
    writer = Writer(seed, wraps)
    return PROLOGUE + "\n".join([*writer.block(0, False), f"    {writer.result()}"])


def with_readers(source, seed):
    """Adds variables that nothing reads, and now and then a callee that logs all of them."""
    rng, lines = random.Random(seed), []
    often = rng.choice([0.01, 0.1])
    for line in source.removeprefix(PROLOGUE).split("\n"):
        statement = line.lstrip()
        indent = line.removesuffix(statement)
        if not re.match(r"(else|elif|except|finally|case)\b|@|$", statement):
            if rng.random() < 0.3:
                value = rng.choice(UNREAD).format_map(Names(rng.choice))
                lines.append(f"{indent}unread{rng.randrange(5)} = {value}")
            if rng.random() < (0.7 if statement.startswith("return") else often):
                lines.append(indent + "log_variables()")
        lines.append(line)
    return PROLOGUE + "\n".join(lines)


def slope(result, x):
    tensors = [t for t in tree_leaves(result) if isinstance(t, torch.Tensor) and t.requires_grad]
    return tensors and torch.autograd.grad(sum(t.sum() for t in tensors), x, allow_unused=True)


def scenario(compile, source, gradients):
    state = types.SimpleNamespace(count=0, buffer=torch.zeros(4), held=torch.ones(4), log=[])
    state.table, state.slots, state.seen = {"k": 0}, [0, 0], []
    state.frames = collections.deque(maxlen=4)
    state.visits, state.serial, state.text = np.zeros(4, np.float32), itertools.count(), "n"
    batches = [((torch.arange(4.0) + k) % 7, k % 5) for k in range(150)]
    names = {
        "batches": batches,
        "np": np,
        "torch": torch,
        "random": random,
        "types": types,
        "state": state,
    }
    names |= {"count_to": count_to, "maybe": maybe}
    names |= {"wrap": rushlight.wrap, "contextlib": contextlib, "sys": sys}
    names |= {"tree_map_only": tree_map_only, "Snapshot": Snapshot}
    exec(OUTSIDE + source, names)
    function = compile(names["function"])
    for call in range(CALLS):
        x = (torch.arange(4.0) + call % 3).requires_grad_(gradients)
        result = attempt(function, x, call * 5 % 9)
        hidden = {"visits": state.visits.tolist(), "serial": repr(state.serial)}
        yield result, x, vars(state) | hidden
        if gradients:
            found = attempt(slope, result, x)
            yield "raises" if isinstance(found, RuntimeError) else [*map(_packed, found)]
            state.held, state.buffer = state.held.detach(), state.buffer.detach()
        state.log.clear(), state.seen.clear()


def _packed(gradient):
    return gradient if gradient is None else gradient.contiguous().clone()


def check(seed, backend, gradients=False, wraps=False, reads_frames=False):
    """Raises if the program differs from eager. Returns whether it has joins or, if it `wraps`,
    whether it has commit points and has never fallen back."""
    arguments, compiled = {"source": generate(seed, wraps), "gradients": gradients}, []
    if reads_frames:
        arguments["source"] = with_readers(arguments["source"], seed)
    if gradients:
        arguments["source"] = arguments["source"].replace("a, b, c =", "x = x * 1; a, b, c =")

    def compile(function):
        compiled.append(rushlight.compile(function, backend=backend))
        capture = compiled[0]._capture
        if gradients:  # at once, and not after many paths
            capture.hints.detached = True
            capture.paths.staging = Staging.LOOPS if wraps and seed % 2 else Staging.BRANCHES
        return compiled[0]

    expected = play(scenario, lambda function: function, arguments)
    try:
        # At their real prices, tiny programs would give way to Python and not be tested.
        with (
            fallbacks() as found,
            mock.patch.object(_budget, "_HOST_CALL", 0),
            mock.patch.object(_keeping, "_LARGE_TEMPORARIES", 4 if reads_frames else 1 << 18),
        ):
            actual = play(scenario, compile, arguments)
        for step, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same_rows(*pair, not gradients, step)
        # Without gradients, only a number that is needed in too many plain forms may fall back,
        # a loop that cannot commit, and a function that has spent its budget.
        others = [w.message for w in found if not re.search(EXCUSES, str(w.message))]
        assert gradients or wraps or reads_frames or not others, others[0]
    except Exception as error:
        error.add_note(f"seed {seed}:{arguments['source']}")
        raise
    if wraps:
        return bool(compiled[0]._capture.segments) and not found
    variants = compiled[0]._capture.variants
    return any(block.is_join for variant in variants for block in blocks_of(variant))


if __name__ == "__main__":
    torch.set_num_threads(1)
    first, count = map(int, sys.argv[1:3])
    backend, wraps = [*sys.argv, "reference"][3], "wraps" in sys.argv
    found = sum(check(seed, backend, wraps=wraps) for seed in range(first, first + count))
    print(f"{count} programs agree with eager; {found} have {'segments' if wraps else 'joins'}")
