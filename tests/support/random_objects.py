"""Seeded programs that use Python objects, which change between calls, compared with eager.

A program takes a few objects of the kinds below, reaches each by a random route, and reads and
writes them in random ways. Between calls the caller writes to them too, or swaps them for others.
`python tests/support/random_objects.py FIRST COUNT` runs some, and prints those that differ.
"""

import random
import re
import sys
import warnings
from typing import NamedTuple

import torch

import rushlight

PRELUDE = """
import abc, bisect, collections, copy, dataclasses, datetime, decimal, enum, functools, heapq
import itertools, operator, re, types, weakref
import torch
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, defaultdict, deque
from functools import partial
from operator import attrgetter, itemgetter
from types import SimpleNamespace as Space

class Plain:
    def __init__(self, a=0, b=0): self.a, self.b = a, b
class Slotted:
    __slots__ = "a", "b", "__weakref__"
    def __init__(self, a=0, b=0): self.a, self.b = a, b
@dataclasses.dataclass(frozen=True)
class Key:
    n: int
def having(item, **attributes):
    for name, value in attributes.items(): setattr(item, name, value)
    return item
"""


class Kind(NamedTuple):
    """Source text, in which O is the object, C its class, and V and W are small whole numbers."""

    make: str
    reads: str  # expressions, separated by semicolons
    writes: str  # statements, likewise
    body: str = ""  # of the class: its bases, then its lines
    changes: str = ""  # statements that only the caller runs


ATTRIBUTE_READS = (
    "O.a; O.b; getattr(O, 'a'); getattr(O, 'c', 7); hasattr(O, 'c'); attrgetter('a', 'b')(O); "
    "'{0.a}-{0.b}'.format(O); '{x.b!r}'.format_map({'x': O}); list(map(getattr, [O], 'a')); "
    "getattr(*(x for x in (O, 'b'))); functools.reduce(getattr, ['a'], O); type(O).__name__[:1]"
)
ATTRIBUTE_WRITES = (
    "O.a = V; O.b += 1; O.c = V; del O.c; setattr(O, 'a', V); delattr(O, 'c'); "
    "list(map(setattr, [O], 'b', [V]))"
)
ITEM_READS = (
    "O['a']; O.get('c', 7); 'c' in O; len(O); sorted(O.items()); '{0[a]}'.format(O); "
    "'{b}'.format_map(O); '%(a)s' % O; itemgetter('b')(O); list(map(O.get, 'abc')); "
    "max(O, key=O.get); dict(**O); O == {'a': V, 'b': W}; sorted(O, key=O.__getitem__)"
)
ITEM_WRITES = "O['a'] = V; O['b'] += 1; O.setdefault('c', V); O.pop('c', 0); O.update(c=V)"
SEQUENCE_READS = (
    "O[0]; O[-1]; len(O); sum(O); V in O; list(O); max(O); O.count(V); repr(O); "
    "list(itertools.accumulate(O, max)); bisect.bisect(sorted(O), V, key=abs); bool(O)"
)
SEQUENCE_WRITES = "O.append(V); O[0] = V; O.pop(); O.reverse(); O.extend([V, W]); O[-1] += 1"


def attributes(make, body="", reads="", changes=""):
    return Kind(make, f"{ATTRIBUTE_READS}; {reads}", ATTRIBUTE_WRITES, body, changes)


def items(make, body="", reads="", changes=""):
    return Kind(make, f"{ITEM_READS}; {reads}", ITEM_WRITES, body, changes)


def sequence(make, body=""):
    return Kind(make, SEQUENCE_READS, SEQUENCE_WRITES, body)


def dot_dict(body):
    reads, writes = f"{ATTRIBUTE_READS}; {ITEM_READS}", f"{ATTRIBUTE_WRITES}; {ITEM_WRITES}"
    return Kind("C(a=V, b=W)", reads, writes, body)


def special(body, reads, make="C(V, W)"):
    return Kind(make, reads, "O.a = V; O.b += 1", body)


def tabled(body, reads):
    """The class's methods are bound to a table that the class holds."""
    writes = "O.table['a'] = V; O.table['c'] = V; O.table.pop('c', 0)"
    return Kind("C()", reads, writes, f"object; table = dict(a=1, b=2); {body}")


KINDS = {
    "plain": attributes(
        "C(V, W)", "Plain", "sorted(vars(O).items())", "C.c = V; C.__name__ = str(V)"
    ),
    "slots": attributes("Slotted(V, W)", reads="Slotted.a.__get__(O); copy.copy(O).a"),
    "namespace": attributes(
        "Space(a=V, b=W)", reads="repr(O); [O] == [Space(a=V, b=W)]; format(O)"
    ),
    "namespace subclass": attributes(
        "C(a=V, b=W)",
        "Space; def __setattr__(self, k, v): super().__setattr__(k, v + 1)",
        "O in [Space(a=V, b=W)]; '%s' % (O,)",
    ),
    "renaming setattr": attributes(
        "having(C(), b=W)",
        "Plain; def __setattr__(self, k, v): vars(self).update({k: v} if v else {'a': 9, 'b': 8})",
    ),
    "shared dict": Kind(
        "having(C(), __dict__=C.shared)",
        f"{ATTRIBUTE_READS}; having(C(), __dict__=C.shared).a; C.shared['b']",
        f"{ATTRIBUTE_WRITES}; C.shared['a'] = V; having(C(), __dict__=C.shared).b = V",
        "object; shared = dict(a=1, b=2)",
        "O.__dict__ = dict(a=V, b=W); O.__dict__ = C.shared",
    ),
    "dot dict": dot_dict(
        "dict; __getattr__ = dict.get; __setattr__ = dict.__setitem__; "
        "__delattr__ = dict.__delitem__"
    ),
    "strict dot dict": dot_dict(
        "OrderedDict; __getattr__ = OrderedDict.__getitem__; __setattr__ = OrderedDict.__setitem__"
    ),
    "its own dict": dot_dict(
        "dict; def __init__(self, **k): super().__init__(**k), setattr(self, '__dict__', self)"
    ),
    "properties": attributes(
        "having(C(), inner=Plain(V, W))",
        "object; a = property(attrgetter('inner.a'), lambda s, v: setattr(s.inner, 'a', v)); "
        "b = property(lambda s: s.inner.b, lambda s, v: setattr(s.inner, 'b', v))",
        "C.a.__get__(O); C.a.fget(O)",
        "O.inner = Plain(V, W)",
    ),
    "properties in C": Kind(
        "C([V, W])",
        "O.a; O.size; O.total; getattr(O, 'a'); O.inherited(); '{0.total}'.format(O)",
        "O.a = V; O[0] = V; O.append(V); del O.a; setattr(O, 'a', V)",
        "type('B', (list,), {'first': property(itemgetter(0))}); size = property(len); "
        "total = property(sum); a = property(itemgetter(-1), list.append, list.reverse); "
        "def inherited(self): return super().first",
    ),
    "descriptor": attributes(
        "C(V, W)",
        "Plain; a = type('D', (), {'__get__': lambda d, s, c: s.z, "
        "'__set__': lambda d, s, v: setattr(s, 'z', 2 * v)})()",
    ),
    "super of a slot": special("Slotted; def get(self): return super().a", "O.get(); O.b"),
    "cached property": Kind(
        "C(V, W)",
        "O.c; O.a",
        "O.a = V; vars(O).pop('c', 0)",
        "Plain; c = functools.cached_property(attrgetter('a'))",
    ),
    "cached method": special("Plain; c = property(functools.cache(lambda s: s.a))", "O.c; O.a"),
    "hooks in a table": tabled("__getattr__ = table.get", "O.a; O.c; hasattr(O, 'c')"),
    "items in a table": tabled(
        "__getitem__ = table.get; __len__ = table.__len__", "O['a']; len(O)"
    ),
    "call in a table": tabled("__call__ = table.get", "O('a'); list(map(O, 'ac'))"),
    "static in a table": tabled("get = staticmethod(table.get)", "O.get('a'); C.get('c')"),
    "items are attributes": special("Plain; __getitem__ = object.__getattribute__", "O['a']"),
    "partial methods": special(
        "Plain; get = functools.partialmethod(getattr, 'a'); "
        "__getitem__ = functools.partialmethod(lambda s, k: getattr(s, k))",
        "O.get(); O['b']",
    ),
    "python specials": special(
        "Plain; def __iter__(s): return iter((s.a, s.b)); def __len__(s): return s.a; "
        "def __eq__(s, o): return s.a == o; def __repr__(s): return f'<{s.b}>'",
        "list(O); len(O); O == V; V in [O]; str([O]); sum(O); bool(O); max(*O)",
    ),
    "returned containers": Kind(
        "C([V, W], {'k': V})",
        "dict(O); list(itertools.chain.from_iterable(O)); {**O}; list(map(sum, O))",
        "O.a.append(V); O.a[0] = V; O.b[str(V)] = W",
        "Plain; def keys(s): return s.b; def __getitem__(s, k): return 1; "
        "def __iter__(s): yield s.a",
    ),
    "dict": items("dict(a=V, b=W)", reads="repr(O); copy.deepcopy(O)"),
    "folding dict": items(
        "C(a=V, b=W)", "dict; def __setitem__(s, k, v): dict.__setitem__(s, 'b', v)"
    ),
    "ordered dict": items("OrderedDict(a=V, b=W)", reads="list(O)", changes="O.move_to_end('a')"),
    "default dict": items(
        "defaultdict(int, a=V, b=W)",
        reads="O[f'k{V}']; (O['z'], O.pop('z')); O.copy()['y']",
        changes="O.default_factory = float; O.default_factory = partial(int, V); "
        "O.default_factory = lambda: V; O.default_factory = O.__len__; O.default_factory = None",
    ),
    "counter": items("Counter(a=V, b=W)", reads="O.most_common(1); O['z']; O.total()"),
    "chain map": items("ChainMap(dict(a=V), dict(b=W))", changes="O.maps[1]['c'] = V"),
    "user dict": items("UserDict(a=V, b=W)"),
    "keys by value": Kind(
        "{Key(V): W, datetime.date(1, 1, 1 + W): V}",
        "O.get(Key(V)); Key(V) in O; O.get(datetime.date.min); Key(V) in set(O)",
        "O.pop(Key(V), 0)",
        changes="O[Key(V)] = W",
    ),
    "merged keys": Kind(
        "{Key(V): 1}",
        "len({**O, Key(V): 2}); len(O | {Key(V): 1}); Key(V) in O.keys(); len({*O, Key(V)})",
        "O.pop(Key(V), 0)",
        changes="O[Key(V)] = 1",
    ),
    "namespaces in a row": Kind(
        "[Space(a=V), Space(a=W)]",
        "len(list(itertools.groupby(O))); Space(a=V) in iter(O); Space(a=V) in (x for x in O); "
        "Space(a=V) in dict(enumerate(O)).values(); str(ValueError(O))",
        "O[0].a = V; O[1].a = V",
    ),
    "class": Kind(
        "type('A', (Plain,), {})",
        "issubclass(O, C); isinstance(O(), C); repr(O); O.__bases__[-1].__name__",
        "O.a = V",
        "object",
        "O.__bases__ = (Plain, C); O.__bases__ = (Plain,); O.__qualname__ = str(V)",
    ),
    "function": Kind(
        "having(lambda: 0, a=V)",
        "O.__name__; functools.wraps(O)(lambda: 1).a; staticmethod(O).__name__",
        "O.a = V",
        changes="O.__name__ = str(V)",
    ),
    "list": sequence("[V, W, 1]"),
    "user list": sequence("UserList([V, W, 1])"),
    "deque": sequence("deque([V, W], maxlen=2 + V)"),
    "frozen subclass": Kind(
        "[V, W]",
        "sorted(C(O)); len(C(O))",
        SEQUENCE_WRITES,
        "frozenset; def __init__(self, items): pass",
    ),
    "heap": Kind(
        "[(V, 'a'), (4, 'b')]",
        "O[0]; heapq.nsmallest(2, O, key=itemgetter(1)); sorted(O, key=repr)",
        "heapq.heappush(O, (V, 'c')); heapq.heapreplace(O, (W, 'd'))",
    ),
    "enum": Kind(
        "Space(a=list(C)[V % 2])",
        "O.a is C.ON; O.a + 1; format(O.a); C(V % 2).name; {C.ON: 1}.get(O.a)",
        "O.a = C(V % 2)",
        "enum.IntEnum; OFF = 0; ON = 1",
    ),
    "metaclass": Kind(
        "type('M', (type,), {'__getattr__': C.table.get})('K', (), {'b': V})",
        "O.a; O.b; O.c; O.__name__",
        "C.table['a'] = V; O.b = V; C.table['c'] = W",
        "object; table = dict(a=1)",
    ),
    "set": Kind("{V, W}", "V in O; sorted(O); O == {V}; O <= {V, W}", "O.add(V); O.discard(V)"),
    "text with attributes": Kind("having(C(V), a=W)", "O + '!'; O.a; len(O * 2)", "O.a = V", "str"),
    "opaque values": Kind(
        "[decimal.Decimal(V), decimal.Decimal(W)]",
        "O[:1] == O[1:]; str(O); float(sum(O) > V)",
        "O.reverse()",
        changes="O[0] = decimal.Decimal(V)",
    ),
    "partial": Kind(
        "partial(lambda a, b, c=0: a[0] + 2 * b + 4 * c, [V], c=W)",
        "O(V); partial(O, V)(); list(map(O, [V, W])); O.keywords['c']",
        "O.keywords['c'] = V; O.args[0][0] = V",
    ),
    "partial subclass": Kind(
        "C(operator.add, V)",
        "O(V); list(map(O, [W]))",
        "O.a = V",
        "partial; a = 1; func = None; def __call__(s, x): return s.a * super().__call__(x)",
    ),
    "bound methods": Kind(
        "Space(a=[V, W].__len__, b={1: V}.get)",
        "O.a(); O.b(1); list(map(O.b, [1, 2]))",
        "O.a.__self__.append(V); O.b.__self__[1] = V",
        changes="O.a = ([1] * V).__len__; O.b = {1: V}.get",
    ),
    "cache": Kind(
        "having(functools.lru_cache(None if V else 8)(lambda n, m=0: n + m + C.a), a=0)",
        "O(V); O(V, m=W); list(map(O, [V, W]))",
        "C.a = V",
        "object; a = 1",
        "O.cache_clear()",
    ),
    "cache with effects": Kind(
        "functools.cache(lambda n: C.log.append(n) or torch.rand(()).item())",
        "O(V); len(C.log); torch.rand(()).item()",
        "C.log.append(V)",
        "object; log = []",
        "O.cache_clear()",
    ),
    "single dispatch": Kind(
        "having(functools.singledispatch(lambda x: 0), a=V)",
        "O(1); O('s'); O.a",
        "O.a = V",
        changes="O.register(int, lambda x: V); O.register(str, lambda x: W)",
    ),
    "weak reference": Kind(
        "Space(a=weakref.ref(C.pool[V]), b=weakref.ref(C.pool[W]))",
        "O.a().a; O.a == O.b; len({O.a, O.b}); len(set([O.a, O.b])); O.a() is C.pool[V]",
        "O.a().a = V; O.a, O.b = O.b, O.a",
        "object; pool = [Plain(n) for n in range(4)]",
        "O.a = weakref.ref(C.pool[V], bool)",
    ),
    "weak keys": Kind(
        "weakref.WeakKeyDictionary({C.pool[V]: V, C.pool[W]: W})",
        "O.get(C.pool[V]); C.pool[V] in O; len(O); sorted(O.values())",
        "O.pop(C.pool[V], 0); C.pool.reverse()",
        "object; pool = [Plain(n) for n in range(4)]",
        "O[C.pool[V]] = W; C.pool[V] = Plain()",
    ),
    "weak values": Kind(
        "weakref.WeakValueDictionary(a=C.pool[V], b=C.pool[W])",
        "getattr(O.get('a'), 'a', 9); len(O); sorted(O)",
        "C.pool[V].a += 1; C.pool[V] = Plain(W)",
        "object; pool = [Plain(n) for n in range(4)]",
        "O['a'] = C.pool[V]",
    ),
    "weak set": Kind(
        "weakref.WeakSet(C.pool[:V])",
        "C.pool[V] in O; len(O)",
        "O.discard(C.pool[V]); C.pool.reverse()",
        "object; pool = [Plain(n) for n in range(4)]",
        "O.add(C.pool[V])",
    ),
    "abstract class": Kind(
        "Space(a=type('A', (), {})())",
        "isinstance(O.a, C); issubclass(type(O.a), C)",
        "O.b = V",
        "abc.ABC",
        "C.register(type(O.a))",
    ),
    "identities": Kind(
        "Space(a=C.pool[V], b=C.pool[W])",
        "O.a is O.b; O.a is not C.pool[V]; operator.is_(O.b, C.pool[V])",
        "O.c = V",  # a program hands on an equal number or string, not always the same one
        "object; pool = [RANDOM_VALUE for n in (0, 0, 1, 1)]",
        "O.a = C.pool[V]; O.a = O.b; O.b = C.pool[V]",
    ),
    "addresses": Kind(
        "Space(a=Plain(), b=Plain())",
        "id(O.a) == id(O.b); hash(O.a) == O.__dict__.get('h'); id([]) == id(O); "
        "repr(O.a) == O.__dict__.get('r'); len({id(x) for x in (O.a, O.b, Plain())})",
        "O.a = O.b; O.a, O.b = O.b, O.a",
        # The objects are kept, since a new one might otherwise get the same address.
        changes="O.h, O.hashed = hash(O.a), O.a; O.r, O.shown = repr(O.a), O.a; O.a = Plain()",
    ),
    "finalizer": Kind(
        "Space(a=C(), b=0)",
        "len(C.log); O.a is None; C() is None",
        "O.a = None; O.b = V",
        "object; log = []; def __del__(self): self.log.append(1)",
        "O.a = C()",
    ),
}
VALUES = ["n + 0.5", "n + 1000", "n", "f'{n}.{n}'", "(n, n)", "float('nan')"]
ROUTES = {  # how the caller sets the object, and how the function finds it
    "NAME": "NAME",
    "box.NAME": "box.NAME",
    "table['NAME']": "table['NAME']",
    "given['NAME']": "arguments['NAME']",
}
NAMES = re.compile(r"\b[OCVW]\b")
CALLS = 8


def split(text):
    return [part.strip() for part in text.split(";") if part.strip()]


class Program(NamedTuple):
    source: str
    steps: list  # the caller's statements before each call
    checks: list  # expressions that show the state


def generate(seed):
    rng = random.Random(seed)

    def fill(text, place, number):
        names = {"O": place, "C": f"C{number}", "V": rng.randrange(4), "W": rng.randrange(4)}
        return NAMES.sub(lambda found: str(names[found[0]]), text)

    def guarded(statement):
        return f"try: {statement}\nexcept (LookupError, AttributeError) as e: out.append(type(e))"

    setup, body, changes, checks = ["box, table, given = Space(), {}, {}"], [], [], []
    for number, name in enumerate(rng.sample(sorted(KINDS), rng.choice([1, 1, 2, 3]))):
        kind = KINDS[name]
        outer, inner = (r.replace("NAME", f"o{number}") for r in rng.choice(list(ROUTES.items())))
        if kind.body:
            bases, *lines = split(kind.body.replace("RANDOM_VALUE", rng.choice(VALUES)))
            setup += [f"class C{number}({bases}):", *(f"    {line}" for line in [*lines, "pass"])]
        setup.append(fill(f"O = {kind.make}", outer, number) + f"  # {name}")
        for _ in range(rng.randint(1, 3)):
            read = f"out.append({rng.choice(split(kind.reads))})"
            statement = read if rng.random() < 0.7 else rng.choice(split(kind.writes))
            body.append(guarded(fill(statement, inner, number)))
        choices = [*split(kind.writes), *split(kind.changes) * 3, *[f"O = {kind.make}"] * 3]
        changes += [fill(rng.choice(choices), outer, number) for _ in range(CALLS)]
        checks.append(fill(rng.choice(split(kind.reads)), outer, number))
    rng.shuffle(body)
    lines = ["out = []", *"\n".join(body).splitlines()]
    lines.append("return x * sum(n for n in out if isinstance(n, (int, float))), out")
    source = [*setup, "def function(x, arguments):", *(f"    {line}" for line in lines)]
    steps = [rng.sample(changes, rng.choice([0, 1, 1, 2])) for _ in range(CALLS)]
    return Program("\n".join(source), steps, checks)


def outcome(run, *arguments):
    try:
        return repr(run(*arguments))
    except Exception as error:
        return type(error).__name__


def play(program, compile):
    """What each call gives and leaves, and the function that made the calls."""
    torch.manual_seed(0)
    world = {"__name__": "program"}
    exec(PRELUDE + program.source, world)
    function, seen = compile(world["function"]), []
    for statements in program.steps:
        seen += [outcome(exec, statement, world) for statement in statements]
        seen.append(outcome(function, torch.arange(2.0), world["given"]))
        seen += [outcome(eval, check, world) for check in program.checks]
    return [*seen, torch.rand(()).item()], function


def run(seed):
    """How the program differs from eager, if it does, and whether every call of it was native."""
    program = generate(seed)
    expected, _ = play(program, lambda function: function)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rushlight.FallbackWarning)
        actual, function = play(program, lambda f: rushlight.compile(f, backend="reference"))
    captured = rushlight.stats(function).eager_calls == 0
    for ours, eagers in zip(actual, expected, strict=True):
        if ours != eagers:
            steps = f"{program.steps}\n{program.checks}"
            return f"seed {seed}: {ours}, but eager {eagers}\n{program.source}\n{steps}", captured
    return None, captured


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    results = [run(seed) for seed in range(first, first + count)]
    differences = [difference for difference, _ in results if difference]
    print(*differences, sep="\n\n")
    print(f"{len(differences)} of {count} differ; {sum(c for _, c in results)} were captured whole")
