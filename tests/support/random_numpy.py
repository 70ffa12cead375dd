"""Random programs that mix arrays, tensors and all the generators. Their arithmetic is exact, so
they must agree with eager to the bit, also in what they warn of and what they share memory with.
"""

import collections
import contextlib
import random
import types
import warnings

import numpy as np
import torch

import rushlight
from helpers import Snapshot, assert_same_rows, attempt, interrupted

CALLS = 6
PROLOGUE = """def program(a, x, s, n):
    b, t, p, y = a * 0.5, s + 1, 0.25, x + 1
    m, k, f, items = np.outer(a, b), np.arange(4), a.astype(np.float32), []
"""
# By the name in braces. Arrays and tensors have four elements, and are float64 but for `f` and `k`.
NAMES = {
    "A": ["a", "b", "b", "state.w", "state.view", "state.z", "m[1]", "m[:, 2]", "m[n % 4]"],
    "V": ["a", "b"],
    "X": ["x", "y", "state.shared"],
    "S": ["s", "t", "state.score"],
    "N": ["s", "t", "p", "n", "2", "0.5", "b[0]", "a[n % 4]", "state.score", "f[1]", "k[2]"],
    "I": ["0", "-1", "n % 4", "k[1] % 4", "a.argmax()", "state.count % 4"],
    "O": ["+", "-", "*", "+", "-"],
    "C": ["<", ">=", ">"],
    "G": ["state.rng", "state.legacy", "np.random", "state.other"],
    "P": ["state.parts[0]", "state.parts[1]", "state.parts[2]"],
}
STATEMENTS = {
    "arrays": """{V} = {A} {O} {A}; {V} = {A} {O} {N}; {V} = {N} {O} {A}; {V} = np.clip({A}, -3, 3)
        {V} = np.where({A} {C} {N}, {A}, {N}); {V} = np.abs({A}) / (np.abs({A}) + 1); {V} = {A} % 3
        {V} = np.sqrt(np.abs({A})); {V} = np.roll({A}, 1); {V} = m.sum(0); {V} = m.mean(1)
        {V} = {A}[k % 4]; {V} = np.cumsum({A}) / 4; {V} = np.array([{S}, {N}, {N}, {N}])
        {V} = np.concatenate([{A}[2:], {A}[:2]]); m = np.stack([{A}, {A}, {A}, {A}]); m = m.T
        f = ({A} {O} f).astype(np.float32); f = f {O} {N} * 0 + 1; k = (k * 3 + n) % 7; {V} = {A}
        {V} = {A}.copy(); {V} = {A} + f; k = k + ({A} {C} 0); m = m * 0.5 + {A}; {V} = {A} / {A}""",
    "writes": """{A}[{I}] = {N}; {A}[{I}] += {N}; {A}[:] = {A}; {A}[1:] = {A}[:-1]; {V} += {A}
        {V} *= 0.5; state.w -= {A} * 0.5; m[{I}] = {A}; m[{I}, {I}] = {N}; {A}[{A} {C} 0] = {N}
        {A}[k % 4] = {N}; np.add({A}, 1, out={A}); f[{I}] = {N}; k[{I}] = n; {A}.fill({N})
        state.kept = {A}; state.kept = {A} * 2; state.log.append({A} + 1); state.log.append({S})
        state.rows[state.count % 6] = {A}; {V} = state.rows[:3].sum(0); {V} = state.kept + 0""",
    "scalars": """{S} = {S} {O} {N}; {S} = {A}.sum(); {S} = {A}.mean(); {S} = {A}[{I}]
        p = float({S})
        {S} = np.float64({N}) / 3; {S} = np.clip({S}, -2, 2); {S} = abs({S}) % 5
        p = {A}[{I}].item()
        {S} = max({S}, {S}); {S} = {A}.std(); n = int({A}.argmin()) + 1; state.count += 1
        {S} = -{S}
        n = int(k.sum()) % 5; {S} = np.square({S} % 2); {S} = {S} / {N}
        {S} = np.float64(f[0] * {N})
        items.append({S}); {S} = np.mean(items) if items else {S}; {S} = {S} + (a[0] {C} {N})""",
    "tensors": """y = torch.from_numpy({A}); y = torch.tensor({A}); y = torch.as_tensor({A}) * 2
        {V} = {X}.numpy(); {V} = ({X} + 1).numpy(); {V} = np.asarray({X}) {O} {A}; {X}.mul_(0.5)
        y = {X} {O} {S}; y = {X}[k % 4]; {X}[{I}] = {S}; y = {X} {O} {X}
        {S} = np.float64({X}[0].item())
        y = torch.Tensor({A}).double(); y = {X} + torch.rand(4, dtype=torch.float64)
        y = {X}.clamp(-2, 2)
        state.shared.copy_({X} * 0.5); y = torch.tensor([{S}, {S}, p, 1], dtype=torch.float64)""",
    "draws": """{V} = {G}.normal(size=4); {V} = {G}.uniform(-1, {A} * 0 + 2)
        {S} = np.float64({G}.random())
        p = {G}.normal(p % 2, 2); {V} = {G}.normal({A}); k = {G}.permutation(4); {G}.shuffle({A})
        k = state.rng.integers(0, 4, 4); n = int(state.legacy.randint(1, 5)); k = {G}.poisson(3, 4)
        {V} = np.random.randn(4); {V} = {G}.exponential(2, 4); {S} = {G}.choice({A})
        p = random.random()
        n = int({G}.choice(4, p=[0.1, 0.2, 0.3, 0.4])); {V} = {G}.gamma(2.0, size=4); {G}.shuffle(m)
        f = state.rng.random(4, np.float32); {V} = {G}.standard_normal(n % 3 + 4)[:4]""",
    "objects": """{P}.step({N}); {P}.reset(); [each.step({N}) for each in state.parts]
        {P}.done = True
        {P}.last = {N}; {P}.last = None; {P}.done = bool({S} {C} 0); {S} = {S} + {P}.age
        {S} = {S} if {P}.last is None else {S} * 0.5 + {P}.last; n = len(vars({P}))
        [each.reset() if each.done else each.step(a[0]) for each in state.parts]""",
    "python": """{V} = np.flip({A}); {S} = np.median({A}); {V} = np.interp({A}, [0, 1], [1, 2])
        state.log.append(f"{{{S}:.2f}}"); {V} = np.array(sorted({A})); n = len(np.unique(k))
        with np.errstate(all="ignore"): {V} = np.clip(np.nan_to_num({A} / (k - 1)), -3, 3)""",
}
STATEMENTS = {
    kind: [each.strip() for each in text.replace("\n", ";").split(";")]
    for kind, text in STATEMENTS.items()
}
TESTS = """{S} {C} {N}; {A}.sum() {C} 0; ({A} {C} 0).any(); {G}.random() < 0.4; {A}[{I}] {C} 0
    {P}.done
    {X}[0] {C} 0; k[0] % 2; state.count % 3 == 0; {S} < -1 or {A}[1] > 1""".replace(
    "\n", ";"
).split(";")
LOOPS = ["for j in range(3):", "while {G}.random() < 0.6:", "for t in {A}:", "for b in m.copy():"]
LONG_LOOPS = [
    "for i in range(40):",
    "for i in range(n % 3 * 20):",
    "for t in state.rng.random(35):",
]
RESULTS = "a b m k f x y s t p n items m[0] b[1:] y.numpy()".split()


class Part:
    def __init__(self):
        self.reset()

    def reset(self):
        self.done, self.age, self.last = False, 0, None

    def step(self, value):
        self.age += 1
        if value > 0.5:
            self.last = value
        elif self.age > 2:
            self.done = True


class Writer(collections.UserDict):
    def __init__(self, seed):
        self.random = random.Random(seed)
        kinds = ["arrays", *self.random.sample(sorted(STATEMENTS), self.random.randint(1, 4))]
        self.statements = [statement for kind in kinds for statement in STATEMENTS[kind]]

    def __getitem__(self, name):
        return self.random.choice(NAMES[name])

    def pick(self, templates):
        return self.random.choice(templates).strip().format_map(self)

    def block(self, depth):
        lines = []
        for _ in range(self.random.randint(1, 3) if depth else self.random.randint(3, 7)):
            roll = self.random.random() + (depth > 1)
            if roll < 0.15:
                lines += [f"if {self.pick(TESTS)}:", *self.block(depth + 1)]
                if self.random.random() < 0.4:
                    lines += ["else:", *self.block(depth + 1)]
            elif roll < 0.25:
                lines += [self.pick(LOOPS + LONG_LOOPS * (not depth)), *self.block(depth + 1)]
            else:
                lines.append(self.pick(self.statements))
        return [f"    {line}" for line in lines]


def generate(seed):
    writer = Writer(seed)
    results = writer.random.sample(RESULTS, writer.random.randint(1, 6))
    return PROLOGUE + "\n".join([*writer.block(0), f"    return {', '.join(results)}"])


def _new_state():
    state = types.SimpleNamespace(count=0, score=np.float64(0.5), log=[], kept=np.ones(4))
    state.rows, state.z, state.w = np.zeros((6, 4)), np.arange(4.0), np.linspace(-1, 1, 4)
    state.view, state.shared = state.rows[1], torch.from_numpy(state.z)
    state.rng, state.legacy = np.random.default_rng(1), np.random.RandomState(2)
    state.other, state.parts = np.random.Generator(np.random.Philox(3)), [Part() for _ in range(3)]
    return state


def _play(source, compile):
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)
    names = {"np": np, "torch": torch, "random": random, "state": _new_state()}
    exec(source, names)
    function, inputs, rows = compile(names["program"]), np.random.default_rng(4), []
    for _ in range(CALLS):
        a, x = inputs.normal(size=(2, 4))
        args = a.copy(), torch.tensor(x), a[0], int(inputs.integers(1, 5))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = attempt(function, *args)
        said = [str(each.message) for each in caught if each.category is RuntimeWarning]
        rows.append(Snapshot((args, result, names["state"], said)).rows)
    return function, rows


def run(seed):
    """Gives a description of how the program differs from eager or None, and its statistics."""
    source = generate(seed)
    expected = _play(source, lambda function: function)[1]
    with interrupted() if seed % 8 == 7 else contextlib.nullcontext():
        compiled, actual = _play(source, rushlight.compile)
    try:
        for step, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same_rows(*pair, True, step)
    except (AssertionError, ValueError) as error:
        return f"seed {seed}: {error}\n{source}", rushlight.stats(compiled)
    return None, rushlight.stats(compiled)
