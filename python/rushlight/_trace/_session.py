"""The recording that a thread is making, with what the Python layer knows about it."""

from __future__ import annotations

import os
import sys
import threading
import types
import weakref
from collections.abc import Callable, Container, MutableMapping
from contextlib import ExitStack
from contextvars import Context, Token
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import torch

from rushlight import _core
from rushlight._errors import Refusal
from rushlight._torch import _private, _user_modes
from rushlight._torch._user_modes import Modes

if TYPE_CHECKING:
    from rushlight._trace._saved import Saved
    from rushlight._trace._symbols import Node


class Deferred(NamedTuple):
    """A call that each native run makes to rebuild a part of its result."""

    function: Callable[..., Any]
    args: tuple[Any, ...]


class ModeGuard(NamedTuple):
    """An object of C++ that will restore the thread's modes."""

    guard: Any
    args: tuple[Any, ...]  # that it was made with
    modes: Modes  # that it will restore


class Split(NamedTuple):
    whole: torch.Tensor
    dim: int
    size: int | None  # of a part; None where each loses the dimension


class Watcher(Protocol):
    """Sees each operator's result, and then takes the function's result in place of a program."""

    def observe(self, operator: Any, label: str, result: Any) -> None: ...
    def finish(self, result: Any) -> None: ...


class LocalDict(NamedTuple):
    """What `locals()` has given, before CPython 3.13."""

    names: dict[str, Any]
    frame_id: int  # which a later frame may have too
    code: types.CodeType


@dataclass(eq=False)
class Session:
    recording: _core.Recording
    pins: dict[Any, set[str]]  # the values that each site has been pinned to, in all recordings
    outer_context: Context
    detached: bool = False  # inputs that need gradients are seen as leaves of their own
    may_fall_back: bool = True
    watcher: Watcher | None = None
    first_sequence_number: int = 0
    older_nodes: set[Any] = field(default_factory=set)  # those that new ones may lead to directly
    committer: Any = None
    shared_locals: Container[Any] = ()  # the code in which only Python may call `locals`
    point: Any = None  # the commit point at which its segment starts
    has_python: bool = True  # beside its program, which could look at dead variables
    has_dropped_variables: bool = False  # at a join, on the guess that nobody will see them
    hooks: ExitStack = field(default_factory=ExitStack)  # the recording's, in PyTorch
    outer_modes: Modes = field(default_factory=_user_modes.current_modes)
    outer_inference: bool = field(default_factory=torch.is_inference_mode_enabled)
    outer_autocast_depth: int = field(default_factory=_user_modes.autocast_depth)
    # What the function sees of the modes that the recording has turned off for itself.
    overridden: Modes = field(init=False)
    has_outer_hooks: bool = field(default_factory=_private.has_saved_tensor_hooks)
    needs_no_outer_hooks: bool = False
    outer_exception: BaseException | None = field(default_factory=sys.exception)

    # By id: an older tensor with what operators get in its place, and the other way round.
    standins: dict[int, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict)
    originals: dict[int, torch.Tensor] = field(default_factory=dict)
    # By id: how to rebuild a new object that a recipe cannot simply copy.
    substitutes: dict[int, Deferred] = field(default_factory=dict)
    assigned_data: list[tuple[torch.Tensor, ...]] = field(default_factory=list)  # (to, old, new)
    mode_guards: dict[int, ModeGuard] = field(default_factory=dict)  # by id, while they are entered
    # The exceptions with which it resumes, and their tracebacks, to which raising adds.
    tracebacks: list[tuple[BaseException, Any]] = field(default_factory=list)
    local_dicts: dict[int, LocalDict] = field(default_factory=dict)  # by id
    met_by_recipe: set[int] = field(default_factory=set)  # the ids of iterators, and of those
    # By cache and key, the latest last: [a cached function, its arguments, how often it was hit].
    cache_hits: dict[Any, list[Any]] = field(default_factory=dict)
    # By id, the oldest first: each token of a context variable that is not reset, with its value.
    tokens: dict[int, tuple[Token[Any], Any]] = field(default_factory=dict)
    # Its first part, weakly, and the count of operators after it.
    last_split: tuple[Callable[[], Any], int, Split] | None = None
    keep: list[Any] = field(default_factory=list)

    # Not a WeakSet, whose Python code the instruction hook would follow.
    node_references: list[weakref.ref[Node]] = field(default_factory=list)
    void_references: list[weakref.ref[Node]] = field(default_factory=list)
    torch_depth: int = 0  # of the calls of PyTorch's functions that are running
    smuggled: dict[float, Any] = field(default_factory=dict)
    exact_layouts: bool = False
    # The types of device on which autocast handles the running function as a whole.
    cast_whole: frozenset[str] = frozenset()

    saved: list[weakref.ref[Saved]] = field(default_factory=list)
    last_saved: Callable[[], Saved | None] = lambda: None  # weakly
    holes: list[Saved] = field(default_factory=list)  # of its templates
    contexts: list[Any] = field(default_factory=list)  # likewise, of custom functions
    gives_gradients: bool = False  # to the engine, which needs no structure among them
    # For the edges by which a compiled backward's own history leads into its template.
    older_edges: dict[Any, Any] = field(default_factory=dict)
    template_leaves: list[torch.Tensor] = field(default_factory=list)
    compile_backward: Any = None
    is_too_dear: Callable[[], bool] = lambda: False  # for a path that may never be taken again
    compiled_walk: Any = None  # gives the function's backward through stages
    copies_saved: bool = False  # its stages are those of a loop, whose backward is to be rolled
    stage_traits: set[str] = field(default_factory=set)  # of all its function's recordings
    # At the last end of a stage: (a leaf, the tensor that stands on it, that one's grad_fn).
    cut: list[tuple[torch.Tensor, torch.Tensor, Any]] = field(default_factory=list)
    ends_behind: dict[Any, tuple[Any, ...]] = field(default_factory=dict)  # by node: its leaves
    has_dropped_history: bool = False
    histories: int = 0  # how many new tensors it hands on through which gradients can flow
    ran_backward: bool = False
    next_call: Any = None  # of Python's, at a commit point: a function, its arguments and keywords
    live_results: Container[int] = ()  # by id: those that not only dead variables hold there
    hooked: bool = False
    hook_site: Any = None
    pushed_hooks: int = 0  # for saved tensors
    hooks_forbidden: str | None = None  # the error of pushing one
    # What closes each open level of torch.func or of forward-mode AD, the outermost first.
    transforms: list[Callable[[], Any]] = field(default_factory=list)
    autocast_kinds: set[str] = field(default_factory=set)  # the types of device whose dtype it uses
    cleared_autocast_cache: bool = False
    made_generators: int = 0
    compiles_numpy: bool = False  # or else arrays only pass to and from PyTorch
    deferred: set[Any] | None = None  # NumPy code that has many paths; None if that is compiled too
    # By id: the tensors that it has made of a part of an array.
    array_views: MutableMapping[int, Any] = field(default_factory=weakref.WeakValueDictionary)
    numpy_errors: Any = None  # those that the running call of NumPy's would report
    unrepeatable: Refusal | None = None

    def __post_init__(self) -> None:
        settings = _user_modes.AUTOCAST_CACHE, _user_modes.MULTITHREADING
        self.overridden = {setting: self.outer_modes[setting] for setting in settings}

    def modes(self) -> Modes:
        """As the function has set them."""
        return _user_modes.current_modes() | self.overridden

    def refuse_unless_it_raises(self, reason: str, whole_call: bool = False) -> None:
        """For what cannot be repeated but does no harm, and is often part of an error message.
        Otherwise it is left to Python, with the `whole_call` if it looks at its frame."""
        if not self.unrepeatable:
            site = self.recording.unrecorded(self.committer.choose, whole_call)
            self.unrepeatable = Refusal(reason, self.recording.origin(), site)

    def note_hook(self) -> None:
        """A hook on a new tensor cannot be handed on, but Python can set it afterwards."""
        self.hooked = True
        self.hook_site = self.hook_site or self.recording.unrecorded(self.committer.choose)

    def refuse_outer_hooks(self, reason: str) -> None:
        """For saved tensors. The guard has to wait until the recording's own are gone."""
        if self.has_outer_hooks:
            self.recording.refuse(reason)
        self.needs_no_outer_hooks = True

    def refuse_anomaly_mode(self) -> None:
        if torch.is_anomaly_enabled():
            self.recording.refuse("it needs gradients under anomaly detection")

    def is_older_node(self, node: Any) -> bool:
        """For a node of autograd. Each thread numbers its own, so another's may have any number."""
        number = _private.sequence_number(node)
        is_recent = self.first_sequence_number <= number < _private.next_sequence_number()
        return node in self.older_nodes or not (is_recent or number == _private.UNNUMBERED)

    def nodes(self) -> list[Node]:
        """The symbols that something still holds, and that no join has made void."""
        held = [(reference, node) for reference in self.node_references if (node := reference())]
        self.node_references = [reference for reference, node in held if node.id >= 0]
        self.void_references += [reference for reference, node in held if node.id < 0]
        return [node for _, node in held if node.id >= 0]

    def let_go_of_symbols(self) -> None:
        for reference in (*self.node_references, *self.void_references):
            if node := reference():
                node.session = None


class _Thread(threading.local):
    session: Session | None = None


thread = _Thread()

# Recordings change shared objects until they are undone, so only one runs at a time.
recording_lock = threading.RLock()
os.register_at_fork(after_in_child=recording_lock._at_fork_reinit)  # type: ignore[attr-defined]


def active() -> Session | None:
    """This thread's session, unless it stands aside for an import or the like."""
    session = thread.session
    return session if session and not session.recording.paused else None


def current() -> Session:
    assert thread.session, "a replacement was called outside a recording"
    return thread.session
