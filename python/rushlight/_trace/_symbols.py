"""Symbolic numbers: Python's int, float and bool, whose arithmetic builds the core's expressions.

`Node` is what PyTorch's C++ talks to. `Int`, `Float` and `Bool` are what the user's code sees.
"""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable
from typing import Any

import torch

from rushlight import _core
from rushlight._trace._opaque_values import NumpyValue
from rushlight._trace._session import Session, current

Number = int | float | bool
FEW_PINNED_VALUES, MOST_PINNED_VALUES = 1, 16
MOST_SEPARATE_TURNS = 128  # of a loop with a commit point, if each needs a recording of its own


class Node:
    """One expression. Without a session it is just its example, as a kept backward needs."""

    __slots__ = ("__weakref__", "example", "id", "session")

    def __init__(self, session: Session | None, id: int, example: Number) -> None:
        self.session, self.id, self.example = session, id, example
        if session:
            session.node_references.append(weakref.ref(self))

    def constant(self, value: Number) -> Node:
        return Node(
            self.session, self.session.recording.constant(value) if self.session else 0, value
        )

    def operate(self, name: str, compute: Callable[..., Number], *operands: Node) -> Node:
        if not self.session:
            return Node(None, 0, compute(*(node.example for node in operands)))
        recording = self.session.recording
        id = recording.operate(name, *(node.id for node in operands))
        return Node(self.session, id, recording.example(id))

    def is_known(self) -> bool:
        return not self.session or self.session.recording.is_constant(self.id)

    def _count_pin(self, session: Session, shows: bool) -> None:
        recording = session.recording
        values = session.pins.setdefault((recording.origin(), self.id), set())
        count = len(values | {repr(self.example)})
        guess = recording.guess_behind(self.id)
        if guess and recording.is_forbidden(_core.contrary_site(guess)) and count > 1:
            recording.blame(guess)  # a path for each turn is worse than unrolling
        if count > FEW_PINNED_VALUES and not (recording.avoids_python or session.torch_depth):
            is_in_library = session.committer.chooser.is_in_library
            if shows or self.is_float() or recording.unrecorded(is_in_library):
                session.refuse_unless_it_raises("it needs the plain value of a number that varies")
                return
        # A loop with a commit point in it has no constant counter to fall back on.
        most = MOST_SEPARATE_TURNS if recording.resumes and self.is_int() else MOST_PINNED_VALUES
        if count <= most:
            values.add(repr(self.example))
            return
        if guess:
            recording.blame(guess)
        session.refuse_unless_it_raises(
            f"it needs the plain value of a number that has taken more than {most} values; "
            "keep it in a tensor"
        )

    def pin(self, *_: object, shows: bool = False) -> Any:
        """The plain value, which the path then requires. A use that only `shows` the number is
        soon left to Python instead."""
        if self.is_known() or not self.session:
            return self.example
        recording = self.session.recording
        if not self.is_bool():
            self._count_pin(self.session, shows)
        return recording.pin(self.id)

    guard_int = guard_float = guard_bool = int_ = bool_ = pin
    expect_true = guard_size_oblivious = pin
    wrap_int = wrap_float = wrap_bool = constant

    # C++ asks these where the usual answer leads to code that is right for the unusual one too,
    # such as a size of 1. That code may copy where eager makes a view, so sometimes we must decide.
    def guard_or_false(self, *_: object) -> bool:
        exact = self.session and self.session.exact_layouts
        return bool(self.pin()) if exact or self.example else False

    def guard_or_true(self, *_: object) -> bool:
        return not self.sym_not().guard_or_false()

    def statically_known_true(self, *_: object) -> bool:
        return self.is_known() and bool(self.example)

    def maybe_as_int(self) -> Number | None:
        return self.example if self.is_known() else None

    def is_int(self) -> bool:
        return type(self.example) is int

    def is_float(self) -> bool:
        return type(self.example) is float

    def is_bool(self) -> bool:
        return type(self.example) is bool

    def is_nested_int(self) -> bool:
        return False

    def has_hint(self) -> bool:
        return True

    def clone(self) -> Node:
        return self

    def sym_not(self) -> Node:
        return self.operate("not", operator.not_, self)

    def ne(self, other: Node) -> Node:
        return self.operate("eq", operator.eq, self, other).sym_not()

    def sym_ite(self, then: Node, otherwise: Node) -> Node:
        return self.operate("if", lambda c, a, b: a if c else b, self, then, otherwise)

    def is_contiguous(self, sizes: list[Node], strides: list[Node]) -> Node:
        assert self.session
        recording = self.session.recording
        id = recording.contiguous([n.id for n in sizes], [n.id for n in strides])
        return Node(self.session, id, recording.example(id))

    def is_non_overlapping_and_dense(self, sizes: list[Node], strides: list[Node]) -> Node:
        order = sorted(range(len(sizes)), key=lambda d: -strides[d].example)
        return self.is_contiguous([sizes[d] for d in order], [strides[d] for d in order])

    def is_channels_last_contiguous_2d(self, sizes: list[Node], strides: list[Node]) -> Node:
        order = [0, *range(2, len(sizes)), 1]
        return self.is_contiguous([sizes[d] for d in order], [strides[d] for d in order])

    def is_channels_last_strides_2d(self, sizes: list[Node], strides: list[Node]) -> Node:
        if self.is_contiguous(sizes, strides).statically_known_true():
            return self.constant(False)
        like = torch.empty_strided(
            [n.pin() for n in sizes], [n.pin() for n in strides], device="meta"
        )
        return self.constant(not torch.empty_like(like[:, :, ..., ::2]).is_contiguous())

    is_channels_last_contiguous_3d = is_channels_last_contiguous_2d
    is_channels_last_strides_3d = is_channels_last_strides_2d

    def str(self) -> Any:
        return repr(self.example)

    _graph_repr = str


def _node_method(name: str, compute: Callable[..., Number], swap: bool) -> Callable[..., Node]:
    def method(self: Node, *others: Node) -> Node:
        return self.operate(name, compute, *((*others, self) if swap else (self, *others)))

    return method


_NODE_OPERATIONS: dict[str, tuple[Callable[..., Any], str]] = {
    "add": (operator.add, "add"),
    "sub": (operator.sub, "sub"),
    "mul": (operator.mul, "mul"),
    "truediv": (operator.truediv, "truediv float_truediv int_truediv"),
    "floordiv": (operator.floordiv, "floordiv int_floordiv"),
    "mod": (operator.mod, "mod"),
    "pow": (operator.pow, "pow float_pow pow_by_natural"),
    "min": (min, "sym_min"),
    "max": (max, "sym_max"),
    "and": (operator.and_, "sym_and and_"),
    "or": (operator.or_, "sym_or or_"),
    "eq": (operator.eq, "eq"),
    "lt": (operator.lt, "lt gt"),
    "le": (operator.le, "le ge"),
    "neg": (operator.neg, "neg"),
    "floor": (math.floor, "floor"),
    "ceil": (math.ceil, "ceil"),
    "float": (float, "sym_float"),
}
for _name, (_compute, _methods) in _NODE_OPERATIONS.items():
    for _method in _methods.split():
        setattr(Node, _method, _node_method(_name, _compute, _method in ("gt", "ge")))


def is_symbol(value: object) -> bool:
    return issubclass(type(value), SYMBOL_TYPES)


def example(value: Any) -> Any:
    """The value in this run, which adds no condition."""
    return value.node.example if is_symbol(value) else value


def fresh(number: Any) -> Any:
    """As a symbol of its own, so that a size is the same at a join however it came about."""
    return torch.scalar_tensor(number, dtype=torch.int64, device="cpu").item()


def pinned(value: Any) -> Any:
    return value.node.pin() if is_symbol(value) else value


def present(node: Node) -> Any:
    if node.is_known():
        return node.example
    return _SYMBOL_OF[type(node.example)](node)


def make_number(_: _core.Recording, id: int, value: Number) -> Any:
    return _SYMBOL_OF[type(value)](Node(current(), id, value))


# These fail for some operands, so a run must compute them even if nothing uses the result.
_NEVER_FAIL = frozenset("add sub mul neg abs min max and or xor eq lt le not float if".split())


def calculate(name: str, compute: Callable[..., Any], *operands: Any) -> Any:
    """Python's `compute` as the core's operation `name`, on operands of which some are symbols."""
    session = current()
    recording = session.recording
    ids = [x.node.id if is_symbol(x) else recording.constant(x) for x in operands]
    values = [example(x) for x in operands]
    id = None if None in ids else recording.operate(name, *ids)
    value = None if id is None else recording.example(id)
    try:
        wanted = compute(*values)
    except (ArithmeticError, ValueError):
        wanted = None
    if (
        id is None
        or value is None
        or type(value) is not type(wanted)
        or repr(value) != repr(wanted)
    ):
        return compute(*map(pinned, operands))
    if name in ("floordiv", "mod"):
        recording.require(recording.operate("not", recording.operate("not", ids[1])))
    elif name not in _NEVER_FAIL:
        recording.require(id)
    return present(Node(session, id, value))


def negation(value: Any) -> Any:
    return calculate("not", operator.not_, value) if is_symbol(value) else not value


def _binary(name: str, compute: Callable[..., Any], swap: bool = False) -> Callable[..., Any]:
    def method(self: Any, other: Any) -> Any:
        if issubclass(type(other), (torch.Tensor, NumpyValue)):
            return NotImplemented
        if not is_symbol(other) and type(other) not in _SYMBOL_OF:
            plain = isinstance(other, (int, float, complex, list, tuple, str))
            operands = (other, pinned(self)) if swap else (pinned(self), other) if plain else ()
            return compute(*operands) if plain else NotImplemented
        left, right = (other, self) if swap else (self, other)
        if name == "pow" and not isinstance(left, float) and not isinstance(right, float):
            left = left if right >= 0 else left + 0.0
        return calculate(name, compute, left, right)

    return method


def _unary(name: str, compute: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self: calculate(name, compute, self)


class _Symbol:
    """What the three kinds share. Whatever is not defined here gets the pinned value."""

    node: Node

    __eq__ = _binary("eq", operator.eq)
    __lt__ = _binary("lt", operator.lt)
    __le__ = _binary("le", operator.le)
    __gt__ = _binary("lt", operator.lt, swap=True)
    __ge__ = _binary("le", operator.le, swap=True)
    __neg__ = _unary("neg", operator.neg)
    __abs__ = _unary("abs", abs)
    __trunc__ = _unary("int", math.trunc)
    __floor__ = _unary("floor", math.floor)
    __ceil__ = _unary("ceil", math.ceil)

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else negation(equal)

    def __pos__(self) -> Any:
        return self * 1  # type: ignore[operator]

    def __invert__(self) -> Any:
        return -1 - self if isinstance(self, int) else ~pinned(self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __round__(self, digits: Any = None) -> Any:
        return calculate("round", round, self) if digits is None else round(pinned(self), digits)

    def __bool__(self) -> bool:
        return bool(self.node.pin()) if self.node.is_bool() else not negation(self)

    def __int__(self) -> int:
        return int(pinned(math.trunc(self)))

    def __float__(self) -> float:
        return float(pinned(self))

    def __hash__(self) -> int:
        return hash(pinned(self))

    def __repr__(self) -> str:
        return repr(self.node.pin(shows=True))

    def __format__(self, specification: str) -> str:
        return format(self.node.pin(shows=True), specification)

    def __deepcopy__(self, _: object = None) -> Any:
        return self

    __copy__ = __deepcopy__

    # PyTorch's own versions would ask for a plain number, and get the symbol again.
    as_integer_ratio = property(lambda self: pinned(self).as_integer_ratio)
    bit_length = property(lambda self: pinned(self).bit_length)

    def __getattr__(self, name: str) -> Any:
        if not hasattr(type(self.node.example), name):
            raise AttributeError(
                f"{type(self.node.example).__name__!r} object has no attribute {name!r}"
            )
        return getattr(pinned(self), name)


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():
    setattr(_Symbol, f"__{_name}__", _binary(_name, getattr(operator, f"__{_name}__")))
    setattr(_Symbol, f"__r{_name}__", _binary(_name, getattr(operator, f"__{_name}__"), swap=True))


class Int(_Symbol, torch.SymInt):
    __class__ = int  # type: ignore[assignment]


class Float(_Symbol, torch.SymFloat):
    __class__ = float  # type: ignore[assignment]


class Bool(_Symbol, torch.SymBool):
    __class__ = bool  # type: ignore[assignment]

    def __index__(self) -> int:
        return int(bool(self))


SYMBOL_TYPES = (torch.SymInt, torch.SymFloat, torch.SymBool)
_SYMBOL_OF: dict[type, Any] = {int: Int, float: Float, bool: Bool}
