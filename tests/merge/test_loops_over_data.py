"""Loops roll whatever they go over and whatever they append, and short ones by their work."""

import collections
import dataclasses
import random
import types

import pytest
import torch
from torch import nn

import rushlight
from helpers import attempt, ramp, same_as_eager

Pair = collections.namedtuple("Pair", "state reward")


@dataclasses.dataclass
class Step:
    state: torch.Tensor
    reward: float


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    state: torch.Tensor
    done: bool


def over_rows(n):
    x = torch.zeros(3)
    for row in ramp(n, 3):
        x = (x + row) % 7
    return x


def over_enumerate(n):
    x = torch.zeros(3)
    for i, row in enumerate(ramp(n, 3), 5):
        x = (x * i + row) % 7
    return x


def over_zip(n):
    grid, x = ramp(n), torch.zeros(())
    for i, (a, b, k) in enumerate(zip(grid[:-1], grid[1:], range(10**6), strict=False)):
        x = (x + a * b + k - i) % 7
    return x


def over_a_comprehension(n):
    return torch.stack([row * 2 for row in ramp(n, 3)])


def walk(n):
    x = torch.zeros(3)
    for _ in range(n):
        x = (x + torch.randint(3, (3,))) % 7
        yield x


def over_a_generator(n):
    total = 0
    for i, x in enumerate(walk(n)):
        total = (total + x * i) % 11
    return total


def over_windows(n):
    data, x = ramp(4 * n + 2), torch.zeros(())
    for start in range(0, len(data), 4):
        x = (x + data[start : start + 4].sum()) % 7
    return x


def over_parts(n):
    x = torch.zeros(3)
    for i, part in enumerate(ramp(3, 2 * n + 1).split(2, dim=1)):
        x = (x + part.sum(1) * i) % 7
    for column in ramp(3, n).unbind(-1):
        x = (x + column) % 7
    return x


def over_numbers(n):
    x = torch.zeros(3)
    for half, whole in [(k / 2, k % 5) for k in range(n)]:
        x = (x * whole + half).floor() % 7
    return x


def until_a_time(n):
    x, time = torch.zeros(3), 0.0
    while time < n:
        x, time = (x.neg().neg().abs().neg().neg().abs() + time).floor() % 7, time + 0.25
    return x


def over_short_ranges(n):
    side, spins = int(n**0.5), torch.ones(32, 32)
    for _ in range(3):
        for i in range(side):
            for j in range(side):
                if torch.rand(()) < 0.5:
                    spins[i, j] = spins[i - 1, j] * -spins[i, j - 1]
    return spins


def appending(make):
    def function(n):
        x, seen = torch.zeros(3), []
        for i in range(n):
            x = (x + torch.randint(3, (3,))) % 7
            seen.append(make(x, i))
        return seen

    return function


def with_the_next_state(n):
    x, seen = torch.zeros(3), []
    for _ in range(n):
        after = (x + torch.randint(3, (3,))) % 7
        seen.append((x, x.sum(), after))
        x = after
    return seen


def rejecting(n):
    x, seen = torch.zeros(3), []
    for _ in range(n):
        if torch.rand(()) < 0.5:
            x = (x + torch.randint(3, (3,))) % 7
        seen.append(x)
    return seen, x


def then(make, use):
    return lambda n: use(appending(make)(n))


def discounted(rewards):
    total, totals = 0, []
    for reward in reversed(rewards):
        total = (reward + 2 * total) % 7
        totals.append(total)
    return torch.stack(totals)


def differences(states):
    total = torch.zeros(3)
    for t in reversed(range(len(states) - 1)):
        total = (total + states[t + 1] - states[t]) % 7
    return total


ROLLED = {
    **{f.__name__: f for f in (over_rows, over_enumerate, over_zip, over_a_comprehension)},
    **{f.__name__: f for f in (over_a_generator, over_windows, over_short_ranges)},
    **{f.__name__: f for f in (with_the_next_state, rejecting, over_parts, over_numbers)},
    "tuples": appending(lambda x, i: (x, x.sum(), i, i / 2, None, "text")),
    "one tensor twice": appending(lambda x, i: (x, x)),
    "named tuples": appending(lambda x, i: Pair(x, i % 3 == 0)),
    "dicts": appending(lambda x, i: {"state": x, "more": [x + 1, {3: i}]}),
    "dataclasses": appending(lambda x, i: Step(x, x[0].item())),
    "slots": appending(lambda x, i: Frozen(x, i % 2 == 0)),
    "namespaces": appending(lambda x, i: types.SimpleNamespace(state=x)),
    "fields": then(
        lambda x, i: (x, x.sum()), lambda s: [torch.stack(f) for f in zip(*s, strict=True)]
    ),
    "mapped fields": then(
        lambda x, i: (x, x + 1), lambda s: [*map(torch.cat, zip(*s, strict=True))]
    ),
    "named fields": then(Pair, lambda s: torch.tensor(Pair(*zip(*s, strict=True)).reward)),
    "attributes": then(lambda x, i: Step(x, 1.0), lambda s: torch.stack([t.state for t in s])),
    "keys": then(lambda x, i: {"x": x, "i": i}, lambda s: torch.tensor([t["i"] for t in s])),
    "discounted": then(lambda x, i: x.sum(), discounted),
    "differences": then(lambda x, i: x, differences),
}


@pytest.mark.parametrize("name", ROLLED)
@same_as_eager(native=True)
def test_a_loop_gives_what_eager_does(compile, name):
    function = compile(lambda: ROLLED[name](400))
    for _ in range(2):
        yield function()


def nodes_of(function):
    capture = rushlight._api.function_of(function)._capture
    return sum(variant.nodes for each in capture.every_segment() for variant in each.variants)


@pytest.mark.parametrize("name", ROLLED)
def test_a_program_does_not_grow_with_the_trip_count(name):
    function = rushlight.compile(lambda: ROLLED[name](900), fullgraph=True, backend="reference")
    function()
    assert nodes_of(function) < 900


def test_a_short_loop_rolls_when_its_jumps_need_a_prefix():
    names = {}
    exec(
        "def heavy(x):\n  for _ in range(30):\n" + "    x = x.sin() + 1\n" * 100 + "  return x",
        names,
    )
    compiled = rushlight.compile(names["heavy"], fullgraph=True, backend="reference")
    torch.testing.assert_close(compiled(ramp(4)), names["heavy"](ramp(4)))
    assert nodes_of(compiled) < 3000


def changed(items):
    for item in items:
        item["x"] = item["x"] + 1
    return torch.stack([item["x"] for item in items])


def written(items):
    for item in items:
        item.add_(1)
    return torch.stack(items)


def renamed(items):
    items[5].reward = 7.0
    return [item.reward for item in items]


def kept_while_it_changes(n):
    x, seen, first = torch.zeros(3), [], None
    for i in range(n):
        x = x + 1
        seen.append({"x": x})
        first = seen[-1] if i == 20 else first
    first["x"] = None
    return seen


def relinked(n):
    x, seen = torch.zeros(3), []
    for i in range(n):
        if seen and i % 7 == 0:
            seen[-1]["x"] = x + 5
        x = x + 1 if i % 3 == 0 else x
        seen.append({"x": x})
    return seen


def resized_while_it_runs(n):
    rows, total = ramp(n, n), 0
    for row in rows:
        rows.t_()
        total = total + row
    return total


def sharing_an_iterator(n):
    places, total = iter(range(n)), torch.zeros(())
    for i, place in enumerate(places):
        total = (total + i * place + next(places, 0)) % 7
    return total


IRREGULAR = {
    "changed": then(lambda x, i: {"x": x}, changed),
    "written": then(lambda x, i: x, written),
    "renamed": then(lambda x, i: Step(x, 1.0), renamed),
    "handed on": then(lambda x, i: x, lambda s: (s[7], s[7].view(3), s)),
    "identity": then(lambda x, i: x, lambda s: (s[7] is s[7], id(s[8]) == id(s[8]))),
    "hashed": then(lambda x, i: x, lambda s: (s[7] in {s[7]}, len(dict(zip(s, s, strict=True))))),
    "reshaped": then(lambda x, i: x, lambda s: (s[7].unsqueeze_(0).ndim, s[7].ndim)),
    "strided": then(lambda x, i: torch.outer(x, x).t(), lambda s: s[7] + 1),
    "outside": then(lambda x, i: x, lambda s: attempt(lambda: s[len(s)])),
    "joined fields": then(lambda x, i: (i, i), lambda s: sum(zip(*s, strict=True), ())),
    "a field": then(
        lambda x, i: (x, i), lambda s: (type(f := next(zip(*s, strict=True))) is tuple, f)
    ),
    "other keys": appending(lambda x, i: {"a" if i < 50 else "b": x}),
    "strict": lambda n: attempt(
        lambda: [a + b for a, b in zip(ramp(n), range(n + 1), strict=True)]
    ),
    **{f.__name__: f for f in (kept_while_it_changes, relinked)},
    **{f.__name__: f for f in (resized_while_it_runs, sharing_an_iterator)},
}


@pytest.mark.parametrize("name", IRREGULAR)
@same_as_eager(may_fall_back=True)
def test_what_a_copy_cannot_stand_for_is_still_right(compile, name):
    function = compile(lambda: IRREGULAR[name](60), backend="reference")
    for _ in range(2):
        yield function()


@same_as_eager(recordings=8, native=True)
def test_rows_of_any_number(compile):
    @compile
    def total(rows):
        x = torch.zeros(3)
        for i, row in enumerate(rows):
            x = (x + row * i) % 7
        return x

    for count in (50, 70, 3, 0, *range(80, 100)):
        yield total(ramp(count, 3))


@same_as_eager(recordings=8)
def test_a_call_into_python_in_a_loop_over_rows(compile):
    seen = []
    note = rushlight.wrap(lambda i, row: seen.append((i, row.tolist())))

    @compile
    def function(rows):
        for i, (row, k) in enumerate(zip(rows, range(5, 999), strict=False)):
            note(i, row.add_(k))

    yield function(rows := ramp(200, 3)), rows, seen


def test_a_while_loop_on_plain_numbers_is_rolled_by_its_work():
    functions = [rushlight.compile(until_a_time, backend="reference") for _ in range(2)]
    for function, end in zip(functions, (100, 400), strict=True):
        assert function(end).equal(until_a_time(end))
    assert nodes_of(functions[0]) == nodes_of(functions[1])


@pytest.mark.parametrize("meddles", ["never", "between calls", "with the list", "with a tensor"])
@same_as_eager(native=True)
def test_a_loop_over_an_older_list(compile, meddles):
    batches = [(ramp(3) + k, random.randrange(5)) for k in range(300)]

    def function(x):
        for i, (batch, weight) in enumerate(batches):
            x = (x + batch * i + weight) % 7
            if i == 50 and meddles == "with the list":
                batches[200] = x, 1
            if i == 50 and meddles == "with a tensor":
                batches[200][0].add_(1)
        return x

    compiled = compile(function, backend="reference")
    for call in range(3):
        yield compiled(torch.zeros(3))
        if meddles == "between calls":
            batches[7][0].add_(1)
            batches[9] = ramp(3), call
    assert compiled is function or meddles.startswith("with") or nodes_of(compiled) < 300


@pytest.mark.parametrize("source", ["list", "loader"])
@same_as_eager(exact=False, recordings=10)
def test_python_hands_many_batches_to_one_segment(compile, source):
    model, data = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)), torch.randn(600, 3)
    optimizer = torch.optim.Adam(model.double().parameters())
    batches = torch.utils.data.DataLoader(data.double(), batch_size=4, shuffle=True)
    batches = list(batches) if source == "list" else batches

    def epoch():
        for batch in batches:
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()

    compiled = compile(epoch, backend="reference")
    yield compiled(), compiled(), model
    assert compiled is epoch or nodes_of(compiled) < 3000


def epochs(model, optimizer, data, count):
    for _ in range(count):
        order = torch.randperm(len(data))
        for start in range(0, len(data), 4):
            loss = model(data[order[start : start + 4]]).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return loss.item()


@same_as_eager(exact=False, native=True)
def test_epochs_of_minibatches(compile):
    model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)).double()
    optimizer, data = torch.optim.Adam(model.parameters()), torch.randn(64, 3).double()

    def function():
        return epochs(model, optimizer, data, 10)

    compiled = compile(function)
    for _ in range(3):
        yield torch.tensor(compiled()), model
    assert compiled is function or nodes_of(compiled) < 5000


@same_as_eager(recordings=1, native=True)
def test_a_heavy_loop_that_picks_layers_stays_unrolled(compile):
    scales = [torch.full((3,), k + 1.0) for k in range(12)]

    @compile
    def function(x):
        for i in range(12):
            for _ in range(30):
                x = (x * scales[i] + 1).neg().neg().neg().neg().neg().neg().neg().neg().abs() % 7
        return x

    yield function(torch.zeros(3)), function(torch.ones(3))


def training(after):
    def scenario(compile):
        weight, x = nn.Parameter(ramp(3)), ramp(3)

        def function():
            total = 0
            for _ in range(200):
                first, second = (weight * x).square().sum(), weight.sum()
                loss = first + second if after in (logged, partly_alive) else first
                weight.grad = None
                loss.backward()
                total += loss
                with torch.no_grad():
                    weight.sub_(weight.grad).remainder_(7)
            return after(loss, total, weight, second)

        compiled = compile(function)
        for _ in range(2):
            result = compiled()
            yield result, weight, attempt(torch.autograd.grad, result[0], weight).__class__.__name__
        assert compiled is function or after is partly_alive or nodes_of(compiled) < 400

    return scenario


def logged(loss, total, weight, second):
    return loss.detach(), total.item(), second.item()


def partly_alive(loss, total, weight, second):
    return second * 2, torch.autograd.grad(second, weight)


def test_losses_are_held_across_turns():
    for after in (logged, partly_alive):
        same_as_eager(training(after))()


@same_as_eager(recordings=4)
def test_the_last_loss_is_returned_with_its_freed_graph(compile):
    weight = nn.Parameter(ramp(3))

    def function():
        for _ in range(200):
            loss = weight.square().sum()
            loss.backward()
        return loss

    compiled = compile(function)
    for _ in range(2):
        loss = compiled()
        yield loss, weight.grad, "second time" in str(attempt(loss.backward))
    assert compiled is function or nodes_of(compiled) < 100


def decode(prompt, count):
    keys, mask = prompt[None].repeat(2, 1, 1), torch.ones(len(prompt))
    for _ in range(count):
        flipped = keys.transpose(1, 2)
        token = ((flipped * mask).sum(2) + len(mask)) % 5
        keys = torch.cat([keys, token[:, None]], 1)
        mask = torch.cat([mask, torch.rand(1).round()])
    return keys, mask


@same_as_eager(recordings=8, native=True)
def test_sizes_that_grow(compile):
    function = compile(decode)
    for length, count in [(3, 70), (5, 40), (9, 90), (2, 55), (17, 33), (4, 200), (6, 41), (8, 77)]:
        yield function(ramp(length, 4), count)
    assert function is decode or nodes_of(function) < 500


@pytest.mark.parametrize(
    "hold",
    [lambda x: x.t(), lambda x: x[1:], lambda x: x[-1], lambda x: x.flatten(), lambda x: [x[:2]]],
)
@same_as_eager()
def test_a_view_of_what_grows_is_held_across_turns(compile, hold):
    @compile
    def function(x):
        view = hold(x + 0)
        for _ in range(40):
            total = torch.as_tensor(view[0]).sum()
            x = torch.cat([x, (x[-1:] + total) % 7])
            view = hold(x)
        return x, view

    yield function(ramp(3, 2)), function(ramp(3, 2) + 1)


@same_as_eager()
def test_a_growing_size_that_python_needs(compile):
    @compile
    def function(x):
        for _ in range(40):
            x = torch.cat([x, torch.tensor([1.0] * len(x)).sum()[None]])
        return x

    yield function(ramp(3)), function(ramp(3) + 1)


def grow(x, depth):
    if not depth:
        return (x + torch.randint(5, (3,))) % 7, 1
    left, count = grow(x, depth - 1)
    if left.sum() % 5 == 0:
        return left, count
    right, more = grow(left, depth - 1)
    return (left + right) % 7, count + more


class Tree:
    def __init__(self):
        self.visits = 0

    def descend(self, x):
        self.visits += 1
        if torch.rand(()) < 0.6:
            return x + 1
        return torch.stack([self.descend(x * k % 7) for k in (2, 3)]).sum(0) % 7


@pytest.mark.parametrize("kind", ["function", "method"])
@same_as_eager(recordings=40, native=True)
def test_a_recursion_whose_depth_depends_on_data(compile, kind):
    tree = Tree()
    function = compile({"function": lambda x: grow(x, 7), "method": tree.descend}[kind])
    for _ in range(150):
        yield function(ramp(3)), tree.visits


@same_as_eager(recordings=1, native=True)
def test_a_gradient_through_a_long_list_stays_one_program(compile):
    weight, items = nn.Parameter(torch.ones(3)), [ramp(3) for _ in range(140)]

    def function():
        x = torch.zeros(3)
        for item in items:
            for _ in range(21):
                x = (x * weight).neg()
            x = x + item
        return torch.autograd.grad(x.sum(), weight)

    yield compile(function, backend="reference")()


def heavy(x):
    for _ in range(25):
        x = (x * 0.5).neg()
    return x + 1


def search(x):
    """Its paths do not join, since each leaves other types behind."""
    found = ()
    for _ in range(14):
        x = heavy(x)
        found = (*found, None if torch.rand(()) < 0.5 else "far")
        x = x * len(found[-1] or "o")
    return x, found


@pytest.mark.filterwarnings("ignore:.*fullgraph=True goes on recording")
def test_a_heavy_callee_among_tests_that_do_not_join_is_compiled_apart():
    compiled = rushlight.compile(search, fullgraph=True)
    for seed in range(12):
        torch.manual_seed(seed)
        x, found = compiled(ramp(3))
        torch.manual_seed(seed)
        expected = search(ramp(3))
        assert torch.equal(x, expected[0]) and found == expected[1]
    counts = rushlight.stats(compiled._capture.apart[heavy.__code__])
    assert counts.recordings <= 2 and counts.calls > 50
