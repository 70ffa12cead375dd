"""Gives the tensors that a call hands on the autograd graph that they have in eager.

For `feature = body(x); return head(feature).sum(), feature, feature[0]`, each call makes

    sum -> Compiled(head) -> feature -> Compiled(body) -> x, weights
    feature[0], a view of feature -> Compiled(select) -> feature

so that hooks, freeing, gradients between results and writes to them all work by themselves.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import GradientEdge

from rushlight import _core
from rushlight._autograd._gradients import guard_gradient_dtype
from rushlight._autograd._nodes import NODE_HANDOVERS, Compiled, Spent
from rushlight._autograd._subgraphs import attach
from rushlight._autograd._templates import Template, blank
from rushlight._torch import _private
from rushlight._torch._autograd_graph import (
    Edge,
    edge_of,
    edges_from,
    is_leaf,
    key_of,
    nodes_behind,
    partition,
)
from rushlight._trace._opaque_values import Disguised
from rushlight._trace._saved import SAVES_NOTHING, Saved
from rushlight._trace._session import Deferred, Session
from rushlight._trace._symbols import Node, is_symbol, present
from rushlight._trace._tensors import real, strided_view

_FIXED = (int, float, str, type(None), type(...), torch.dtype, torch.device)
_MANY_GROUPS = 100


class NeedsDetachedInputs(Exception):
    """The results need gradients, so the function must be recorded with its inputs cut off."""


def _with_own_storage(tensor: torch.Tensor) -> torch.Tensor:
    """As `from_numpy` gives a view, of which `torch.save` would otherwise write the whole array."""
    return torch.from_numpy(_core.new_array(tensor, tensor))


def _in_storage_of(base: torch.Tensor, view: torch.Tensor) -> torch.Tensor:
    if view.dtype is not base.dtype or not view.numel():
        return view
    offset = (view.data_ptr() - base.data_ptr()) // view.element_size()
    return base.as_strided(view.shape, view.stride(), offset)


def _remade(tensor: torch.Tensor, inference: bool) -> torch.Tensor:
    """The same memory in a tensor that is made inside or outside inference mode."""
    with torch.inference_mode(inference):
        layout = tensor.dtype, tensor.shape, tensor.stride()
        return strided_view(tensor, *layout, 0, tensor.is_conj(), tensor.is_neg())


def blank_like(edge: Edge) -> Deferred:
    shape, dtype, device = _private.form_of(*edge)
    sizes = tuple(present(size.node) if is_symbol(size) else size for size in shape)
    return Deferred(blank, (sizes, dtype, device))


def _view_of(parent: torch.Tensor, view: torch.Tensor) -> torch.Tensor:
    """Its backward will be a template's. Only after a write does autograd go by the strides."""
    with torch.no_grad():
        return parent.as_strided(view.shape, view.stride(), view.storage_offset())


def _writable(view: torch.Tensor) -> torch.Tensor:
    _private.allow_writes(view)
    return view


def unattached(result: torch.Tensor, read_only: bool) -> Deferred:
    """What a Function is to return. Autograd refuses writes to it if it is a view."""
    if read_only:
        return Deferred(torch.Tensor.view_as, (result, result))
    return Deferred(torch.Tensor.detach, (result,))


def _new_leaf(tensor: torch.Tensor) -> torch.Tensor:
    """Other results in its memory are views of `tensor`, and would need gradients with it."""
    return tensor.detach().requires_grad_()


def _cut_off_view(tensor: torch.Tensor) -> torch.Tensor:
    """As one that was made under `no_grad`: it says that it needs gradients, but gets none."""
    with torch.no_grad():
        return _new_leaf(tensor)[...]


def _as_view(tensor: torch.Tensor) -> torch.Tensor:
    """A write to a view drops its hooks, where one to another tensor keeps them."""
    if torch.is_grad_enabled():
        return tensor[...]  # whose node does the least
    with torch.enable_grad():
        return _as_view(tensor)


def storage_of(tensor: torch.Tensor) -> int:
    return _private.address(real(tensor).untyped_storage())


def _saved_by(node: Any) -> list[Saved] | None:
    """None if a backward pass has freed them."""
    packed = _private.packed_by(node)
    return packed and [item for item in packed if type(item) is Saved]


def saves(node: Any) -> bool:
    return bool(_private.hides_saved_tensors(node) or _private.packed_by(node))


def is_broken(node: Any) -> bool:
    """Whether the function has freed or overwritten what the node needs, so that it would raise."""
    if isinstance(node, BackwardCFunction) and SAVES_NOTHING in node.metadata:
        return False
    saved = _saved_by(node)
    return (
        saved is None
        or isinstance(node, Spent._backward_cls)
        or not all(map(Saved.is_intact, saved))
    )


def _first_of(wanted: set[Any], roots: list[GradientEdge], group: set[Any]) -> set[Any]:
    """The wanted nodes that can be reached within the group without passing another."""
    starts = [root.node for root in roots]
    above = nodes_behind(starts, lambda node: node in wanted or node not in group)
    return wanted & {*starts, *(child for node in above for child, _ in edges_from(node))}


class Group(NamedTuple):
    nodes: list[Any]
    roots: list[Edge]
    stops: list[Edge]

    def is_spent(self) -> bool:
        """Whether every way through it would raise."""
        stops = set(self.stops)
        pending, unseen = [node for node, _ in self.roots], set(self.nodes)
        while pending:
            if (node := pending.pop()) in unseen and not is_broken(node):
                if not stops.isdisjoint(edges := edges_from(node)):
                    return False
                pending += [child for child, _ in edges]
            unseen.discard(node)
        return True


class Templates:
    """Makes templates of the graph behind some results, once it has found that they can be kept."""

    def __init__(self, session: Session, results: Sequence[torch.Tensor]) -> None:
        self.session = session
        if session.hooked:
            session.committer.ask_for(session.hook_site)
            self.refuse("through hooks or checkpoints that it sets up itself")
        session.refuse_anomaly_mode()
        ends = {node for node, _ in session.older_edges}
        self.nodes = list(nodes_behind([result.grad_fn for result in results], ends.__contains__))
        self.contexts: set[Any] = set()  # whose attributes differ from call to call
        for node in self.nodes:
            self._check(node)
        self.saved = {node: _saved_by(node) for node in self.nodes}
        self.order = {item: k for k, ref in enumerate(session.saved) if (item := ref())}
        shown = {item for items in self.saved.values() for item in items or ()}
        self.hidden = [item for item in self.order if item not in shown]
        symbols: dict[int, list[Node]] = {}
        for symbol in session.nodes():
            symbols.setdefault(symbol.id, []).append(symbol)
        self.symbols = list(symbols.values())
        self.numbers = tuple(present(nodes[0]) for nodes in self.symbols)
        session.template_leaves += [node.variable for node in self.nodes if is_leaf(node)]

    def refuse(self, how: str) -> None:
        self.session.recording.refuse(f"its results need gradients {how}")

    def _check(self, node: Any) -> None:
        if is_leaf(node) and self.session.recording.is_older(node.variable):
            self.refuse("for a tensor that it does not pass to an operator")
        original = self.session.originals.get(id(node.variable)) if is_leaf(node) else None
        if original is not None and guard_gradient_dtype(self.session, original) != original.dtype:
            self.refuse("in another dtype than their tensor's")
        if self.session.is_older_node(node):
            self.refuse("through a graph that is older than the call")
        if isinstance(node, BackwardCFunction):
            self._check_context(node)

    def _check_context(self, node: Any) -> None:
        function, recording = _private.function_of_node(node), self.session.recording
        values = _private.tree_flatten(vars(node))[0]
        others = [x for x in values if issubclass(type(x), Disguised) or not isinstance(x, _FIXED)]
        if function.__module__.startswith("rushlight.") or not others:
            return
        if not all(torch.is_tensor(x) and not x.requires_grad for x in others):
            self.session.committer.leave_making_to_python(function)
            recording.refuse(
                f"{type(node).__name__} keeps objects on its context; use save_for_backward"
            )
        self.contexts.add(node)

    def make(
        self,
        group: list[Any],
        roots: list[GradientEdge],
        stops: list[Edge],
    ) -> tuple[Template, tuple[Any, ...]]:
        """Also gives the tensors that fill its holes."""
        lists = [self.hidden if _private.hides_saved_tensors(n) else self.saved[n] for n in group]
        needed = sorted(
            {item for items in lists for item in items or ()}, key=self.order.__getitem__
        )
        holes = {item: place for place, item in enumerate(filter(Saved.is_intact, needed))}
        savers = set(filter(saves, group))
        inside = set(group)
        below = nodes_behind(list(savers), lambda node: node not in inside)
        behind_saved = {edge for node in below for edge in edges_from(node)}
        template = Template(
            roots,
            [GradientEdge(*stop) for stop in stops],
            holes,
            is_whole=None not in lists and len(holes) == len(needed),
            behind_saved=[stop in behind_saved for stop in stops],
            calls_python=any(isinstance(node, BackwardCFunction) for node in group),
            splits=len(_first_of(savers, roots, inside)) > 1,
            nodes=self.symbols,
            contexts=[node for node in group if node in self.contexts],
            size=len(group),
        )
        template.backward = self.session.compile_backward(template.differentiate)
        self.session.holes += needed
        self.session.contexts += template.contexts
        return template, tuple(item.tensor for item in holes)


class _Attacher:
    """Writes the calls that give a native run's tensors their history."""

    def __init__(self, session: Session, results: list[torch.Tensor]) -> None:
        self.session = session
        self.tensors = {key_of(result): result for result in results}
        self.parents: dict[Edge, Edge] = {}  # of the views that are made again as views
        self.read_only: set[Edge] = set()
        self.lone_views: set[Edge] = set()  # whose bases nobody else can reach
        if not session.gives_gradients:
            self._find_views(results)
        self.values: dict[Edge, Any] = {
            key_of(tensor): tensor for tensor in session.recording.inputs() if tensor.grad_fn
        } | session.older_edges

    def _is_end(self, node: Any) -> bool:
        return is_leaf(node) or self.session.is_older_node(node)

    def _need_detached_inputs(self) -> None:
        if not self.session.detached:
            raise NeedsDetachedInputs

    def _find_views(self, results: list[torch.Tensor]) -> None:
        """A write to a view must reach the history of whatever else shares its base."""
        views = [(r, base) for r in results if (base := _private.base_of(r)) is not None]
        users = collections.Counter(id(base) for _, base in views)
        users.update(map(id, results))
        for view, base in views:
            edge = key_of(view)
            if _private.forbids_writes(view):
                self.read_only.add(edge)
            if not base.requires_grad:
                continue
            if base.grad_fn and not self.session.is_older_node(base.grad_fn):
                if users[id(base)] == 1:
                    self.lone_views.add(edge)
                    continue
            else:
                self._need_detached_inputs()
            while not isinstance(edge[0], BackwardCFunction) and len(edges_from(edge[0])) == 1:
                (edge,) = edges_from(edge[0])
                if (
                    is_leaf(edge[0])
                    or edge in self.tensors
                    or edge == (base.grad_fn, base.output_nr)
                ):
                    self._add_view(view, self.tensors.get(edge, base), edge)
                    break
            else:
                self.read_only.add(key_of(view))

    def _add_view(self, view: torch.Tensor, parent: torch.Tensor, edge: Edge) -> None:
        forms = [(x.dtype, x.is_conj(), x.is_neg()) for x in (view, parent)]
        if forms[0] != forms[1]:
            self.read_only.add(key_of(view))
            if not self.session.may_fall_back:
                return
            self.session.recording.refuse(
                "it returns a conjugate, or a view of another dtype, that needs gradients; "
                "return a clone"
            )
        self.parents[key_of(view)] = edge
        if parent.grad_fn:
            self.tensors[edge] = parent

    def _value(self, edge: Edge) -> Any:
        """What a run has for an edge whose node has been dealt with."""
        if is_leaf(edge[0]):
            return _as_leaf(self.session, edge[0].variable)
        return self.values[edge]

    def _unattached(self, edge: Edge) -> Deferred:
        if edge in self.parents:
            return Deferred(_view_of, (self._value(self.parents[edge]), self.tensors[edge]))
        if edge in self.tensors:
            return unattached(self.tensors[edge], edge in self.read_only)
        return blank_like(edge)

    def _is_seen(self, edge: Edge) -> bool:
        """Nobody can ask for the gradient of a leaf that the call has made and dropped."""
        if not is_leaf(edge[0]):
            return edge in self.values or not self.session.is_older_node(edge[0])
        leaf, known = edge[0].variable, (self.session.originals, self.session.substitutes)
        return self.session.recording.is_older(leaf) or any(id(leaf) in table for table in known)

    def _is_exposed(self, edge: Edge) -> bool:
        """Any other is a blank, or an alias that an earlier node has made."""
        if edge in self.session.older_edges:
            return not isinstance(self.session.older_edges[edge], Deferred)
        return edge in self.tensors or self._is_end(edge[0])

    def _groups(self) -> list[Group]:
        """Those that need a node of their own, from the leaves up."""
        for parent in self.parents.values():
            if is_leaf(parent[0]):
                self._value(parent)
        wanted: dict[Any, dict[Edge, None]] = collections.defaultdict(dict)  # by node
        for edge in self.tensors:
            wanted[edge[0]][edge] = None
        groups = []
        if self.session.gives_gradients:
            parts = [[*nodes_behind([*wanted], self._is_end)]]
        else:
            parts = partition(dict.fromkeys(wanted), self._is_end)
        for nodes in reversed(parts):
            roots = [edge for node in nodes for edge in wanted[node]]
            inside = set(nodes)
            out = {e: None for node in nodes for e in edges_from(node) if e[0] not in inside}
            stops = list(filter(self._is_seen, out)) or [e for e in out if is_leaf(e[0])]
            if not stops:
                self.session.recording.refuse("its results come from a graph that it cannot reach")
            for edge in stops:
                wanted[edge[0]][edge] = None
            groups.append(Group(nodes, roots, stops))
        return groups[::-1]

    def _attach(self, group: Group, templates: Templates | None) -> Deferred:
        pairs = [(edge, self.tensors.get(edge)) for edge in group.roots]
        results = tuple(map(self._unattached, group.roots))
        if templates:
            roots = [GradientEdge(*edge) if x is None else edge_of(x) for edge, x in pairs]
            template, saved = templates.make(group.nodes, roots, group.stops)
            template.saves_roots = [
                (template.holes[item], root)
                for root, ((node, _), x) in enumerate(pairs)
                if x is not None and _private.result_count(node) == 1
                for item in templates.saved[node] or ()
                if item in template.holes and real(item.tensor).is_set_to(real(x))
            ][:1]
            template.exposed = [k for k, stop in enumerate(group.stops) if self._is_exposed(stop)]
            template.met_again = {group.roots[root]: hole for hole, root in template.saves_roots}
            values = *templates.numbers, *(dict(vars(node)) for node in template.contexts)
            made = self.session.recording.hold(template), results, saved, values
            call: tuple[Any, ...] = Compiled, made
            self.session.recording.handovers += NODE_HANDOVERS
        else:
            call = Spent, (None, results)
        attached = Deferred(attach, (*call, *map(self._value, group.stops)))
        for place, edge in enumerate(group.roots):
            self.values[edge] = Deferred(operator.getitem, (attached, place))
            if edge in self.read_only:
                continue
            if edge in self.parents:
                self.values[edge] = Deferred(_writable, (self.values[edge],))
            elif templates and edge in self.lone_views:
                self.values[edge] = Deferred(_as_view, (self.values[edge],))
        return attached

    def _vet_cost(self, groups: list[Group]) -> None:
        """Each has a backward of its own to record, which the budget would notice too late."""
        are_small = sum(len(group.nodes) for group in groups) < len(groups) * NODE_HANDOVERS
        if len(groups) > _MANY_GROUPS and are_small and self.session.may_fall_back:
            self.session.recording.refuse(
                f"it hands on {len(self.tensors)} tensors with gradients, in its results or its "
                "variables; make and stack such a list in a function of its own"
            )

    def attach_all(self) -> list[Deferred]:
        session, groups = self.session, self._groups()
        spent = [group.is_spent() for group in groups]
        # A whole training step may set up hooks, which no template can hold.
        if session.hooked and all(
            any(map(is_broken, nodes_behind([node], self._is_end))) for node, _ in self.tensors
        ):
            spent = [True] * len(groups)
        templates = None
        if not all(spent):
            self._vet_cost([group for group, dead in zip(groups, spent, strict=True) if not dead])
            self._need_detached_inputs()
            templates = Templates(session, list(self.tensors.values()))
        pairs = zip(groups, spent, strict=True)
        steps = [self._attach(group, None if dead else templates) for group, dead in pairs]
        if templates and (len(groups) > 1 or len(session.holes) < len(session.saved)):
            keep_from_outer_hooks(session)
        for edge, tensor in self.tensors.items():
            session.substitutes[id(tensor)] = self._value(edge)
        session.keep += self.tensors.values()
        return steps[:-1]


def keep_from_outer_hooks(session: Session) -> None:
    """For a program that saves other tensors than eager does, or in another order.

    `checkpoint` pairs those of two calls by their order, and only one of the calls may be native.
    """
    if session.may_fall_back:
        session.refuse_outer_hooks(
            "it saves other tensors than eager under saved_tensors_hooks, such as checkpoint's; "
            "fullgraph=True allows that"
        )


def attach_later(session: Session, results: list[torch.Tensor]) -> list[Deferred]:
    return _Attacher(session, results).attach_all()


def _as_leaf(session: Session, tensor: torch.Tensor) -> Any:
    if id(tensor) in session.originals:
        return session.originals[id(tensor)]
    if session.recording.is_older(tensor):
        return tensor
    if _private.has_hooks(tensor):
        session.committer.ask_for(session.hook_site)
        session.recording.refuse("it hands on a new tensor with a hook that it has registered")
    base = _private.base_of(tensor)
    is_cut_off = base is not None and base.requires_grad
    rebuilt = Deferred(_cut_off_view if is_cut_off else _new_leaf, (tensor,))
    return session.substitutes.setdefault(id(tensor), rebuilt)


def gradient_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor.grad if tensor.is_leaf or tensor.retains_grad else None


def substitute_without_history(
    session: Session, tensor: torch.Tensor, substitutes: dict[int, Deferred]
) -> bool:
    """For a stand-in, a tensor that was made in the other inference mode, or one of an array."""
    if (original := session.originals.get(id(tensor))) is not None:
        substitutes[id(tensor)] = Deferred(operator.getitem, ((original,), 0))
    elif session.recording.is_older(tensor) or tensor.grad_fn:
        return False
    elif tensor.is_inference() != session.outer_inference:
        substitutes[id(tensor)] = Deferred(_remade, (tensor, tensor.is_inference()))
    elif tensor.requires_grad:
        return False
    elif id(tensor) in session.array_views:
        substitutes.setdefault(id(tensor), Deferred(_with_own_storage, (tensor,)))
    elif id(base := _private.base_of(tensor)) in session.array_views:
        own = substitutes.setdefault(id(base), Deferred(_with_own_storage, (base,)))
        substitutes[id(tensor)] = Deferred(_in_storage_of, (own, tensor))
    else:
        return False
    return True


def give_history(
    session: Session, outputs: Sequence[torch.Tensor], attacher: Callable[..., list[Deferred]]
) -> list[Deferred]:
    """Notes in the session's substitutes how the new tensors get their place in autograd.

    Returns calls to be made first, in order, so that no substitute nests deeply.
    """
    recording, substitutes = session.recording, session.substitutes
    new = [tensor for tensor in outputs if id(tensor) not in session.originals]
    gradients = [(t, g) for t in new if (g := gradient_of(t)) is not None]
    tensors = {id(t): t for t in (*outputs, *(g for _, g in gradients))}
    results = []
    for tensor in tensors.values():
        if substitute_without_history(session, tensor, substitutes) or recording.is_older(tensor):
            continue
        if tensor.grad_fn:
            results.append(tensor)
        elif tensor.requires_grad:
            _as_leaf(session, tensor)
            session.histories += 1
    session.histories += len(results)
    steps = attacher(session, results) if results else []
    for pair in gradients:
        owner, gradient = (substitutes.get(id(tensor), tensor) for tensor in pair)
        steps.append(Deferred(_set_gradient, (owner, gradient)))
    return steps


def _set_gradient(tensor: torch.Tensor, gradient: torch.Tensor) -> None:
    if not tensor.is_leaf:
        tensor.retain_grad()
    tensor.grad = gradient


# What the calls above come to where there is no autograd, as in exported C.
WITHOUT_AUTOGRAD: dict[Any, Callable[..., Any]] = {
    _with_own_storage: lambda tensor: tensor,
    _in_storage_of: lambda _, view: view,
    _remade: lambda tensor, _: tensor,
    _view_of: lambda _, view: view,
    _writable: lambda view: view,
    torch.Tensor.view_as: lambda tensor, _: tensor,
    torch.Tensor.detach: lambda tensor: tensor,
    _new_leaf: lambda tensor: tensor,
    _cut_off_view: lambda tensor: tensor,
    _as_view: lambda tensor: tensor,
    blank: lambda *_: None,
    _set_gradient: lambda *_: None,
}


def let_go_of_tensors(session: Session) -> None:
    """A template needs only the form of its leaves, and may outlive their model."""
    for hole in session.holes:
        hole.tensor = None
    for context in session.contexts:
        vars(context).clear()
    for leaf in session.template_leaves:
        if type(leaf) is torch.Tensor:
            leaf.data = leaf.new_empty(()).expand(leaf.shape)
            leaf.grad = None
