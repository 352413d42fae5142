"""Run a function once under a recorder, and gather what it returned and changed."""

from __future__ import annotations

import contextlib
import inspect
import itertools
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastad.common.lazy import imported
from fastad.core.calls import ArrayResult, Call, instances_in, is_live
from fastad.core.entries import Entries
from fastad.core.fields import Fields
from fastad.core.mode import mode, recorders
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, wrap
from fastad.core.trees import (
    Keeps,
    children,
    containers,
    dataclasses_in,
    is_container,
    leaves,
    opened,
)
from fastad.core.write import write
from fastad.jit.equality import IMMUTABLE, same_items
from fastad.jit.misses import Kind, Miss
from fastad.jit.recording.outer import OuterTensor
from fastad.jit.recording.recorder import Recorder
from fastad.jit.state.contents import ATOMS
from fastad.jit.state.places import Place
from fastad.jit.state.watch import Watch


def _labels(function: Callable[..., Any], count: int, keywords: Any) -> list[str]:
    names = []
    with contextlib.suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters.values()
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [*names[:count], *(f"#{i}" for i in range(len(names), count)), *keywords]


def _objects_in(tree: Any, is_field: bool = False) -> list[Any]:
    """What must be watched of an argument, with the classes of its containers for their methods."""
    if isinstance(tree, Fields):
        # What is in a field counts only if some code names that field.
        parts = {name: _objects_in(child, True) for name, child in tree.items()}
        held = {
            name: found[0] if len(found) == 1 else (*found,)
            for name, found in parts.items()
            if found
        }
        return [tree.kind, SimpleNamespace(**held)] if held else [tree.kind]
    if is_container(tree):
        found = [each for child in children(tree) for each in _objects_in(child, is_field)]
        return found if type(tree) in (tuple, list, dict) else [type(tree), *found]
    if isinstance(tree, Tensor):
        return [tree._hooks] if tree._hooks else []
    return [] if type(tree) in ATOMS or is_live(tree, is_field) else [tree]


def roots_of(label: str, tree: Any) -> list[tuple[str, Any]]:
    hooks = {id(leaf._hooks) for leaf in leaves(tree) if isinstance(leaf, Tensor)}
    return [("the hooks of " * (id(each) in hooks) + label, each) for each in _objects_in(tree)]


class FailedRun(Exception):
    """Holds a run and its error, of which an opened dataclass may be the cause."""


class Run:
    """One real call of a function, with its writes, and all that was observed of it."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Any,
        kwargs: dict[str, Any],
        keeps: Keeps,
        rolls: bool = True,
        is_native: bool = False,
    ) -> None:
        self.args, self.kwargs, self.grad_enabled = args, kwargs, mode.grad_enabled
        imported("numpy.random:")  # as watching its generators would, unknown to a fork
        self.labels = _labels(function, len(args), kwargs)
        self.arguments = opened((*args, *kwargs.values()), keeps)
        named, instances = (
            zip(self.labels, self.arguments, strict=True),
            instances_in(self.arguments),
        )
        given = [(each, children(each)) for each in containers((*args, *kwargs.values()))]
        self.watch = Watch.over(function, [root for each in named for root in roots_of(*each)])
        self.watch.opened.update(map(type, instances))
        self.recorder = recorder = Recorder(self.watch, rolls, is_native)
        self.rows = recorder.rows
        self.effects: list[tuple[Place, Any]] = []  # the values that it leaves in Python's state
        self.bound: list[Storage] = []  # of the live arguments, in order
        before = mode.observer, mode.recorder
        try:
            mode.observer = mode.recorder = recorder
            recorders.append(recorder)
            self.call, entries = (
                Call(args, kwargs, self._bind, instances),
                Entries(self.watch.entered),
            )
            handing = recorder.handing
            handing.call = self.call
            try:
                results = entries.during(self.call.run, function)
            except Exception as error:
                if not instances:
                    raise
                self.watch.finish()
                raise FailedRun(self, error) from None
            self.results = self.call.fresh(results, self._is_old, handing.with_outputs)
            if instances and self._may_read_any_field():
                for fields in dataclasses_in(self.arguments):
                    recorder.reads_attributes(fields)
            if not entries.saw_all:
                recorder.refuse("a debugger kept it from seeing which code ran", "call it again")
            # Callbacks may keep state of their own, unless a failed guard could repeat them.
            calls = recorder.functions
            if calls.has_callbacks and not calls.has_inlined and not calls.has_read_outside:
                self.watch.reach = self.watch.outside
            may_repeat = not (calls.has_callbacks or self.watch.uses_threads)
            self.watch.finish(handing.finish(self.call, may_repeat))
            self.effects, self._own_results = handing.effects, results
            handing.returns(self.results, results)
            self.modes = self.watch.switched_modes()
            self._collect_effects()
        finally:
            mode.observer, mode.recorder = before
            recorder.handing.settle()
            with contextlib.suppress(ValueError):
                recorders.remove(recorder)
            for tensor, outer in recorder.outer.rebound.items():
                # As outside a recording, where new memory is no view of what it came from.
                is_back = tensor._storage.is_alias_of(outer.storage)
                if tensor._base is None:
                    tensor._storage = outer.storage if is_back else Storage(tensor._storage.array)
        self.gives_arrays = self.call.gives_arrays(self.results)
        seen = self.watch.draws() or self.watch.refusal or self._changed_by_name(given)
        change = None if seen else self._changed_state()
        self.refusal, self.changes_state = seen or change or self.rows.refusal, bool(change)

    def _is_old(self, instance: Any) -> bool:
        return id(instance) in self.watch.reach.objects

    def _may_read_any_field(self) -> bool:
        """By reflection, by a second way to the same instance, or in a later backward pass."""
        reach, calls, instances = self.watch.reach, self.recorder.functions, self.call.instances
        return (
            reach.usage.reflects
            or len(set(map(id, instances))) < len(instances)
            or calls.has_callbacks
            or calls.has_inlined
            or "register_hook" in reach.usage.attributes
        )

    def _bind(self, argument: Any, as_numpy: bool) -> Tensor:
        tensor = self.recorder.bind(argument, as_numpy)
        self.bound.append(tensor._storage)
        return tensor

    def _collect_effects(self) -> None:
        recorder = self.recorder
        outer_tensors = list(recorder.outer.values())
        self.switched = [
            each for each in outer_tensors if each.tensor.requires_grad != bool(each.edge)
        ]
        self.new_grads: dict[OuterTensor, Any] = {}  # a tensor, None, or an outer tensor as it is
        for outer in outer_tensors:
            if outer.grad_is_set:
                grad = outer.tensor._grad
                older = None if grad is None else recorder.outer.find(grad)
                self.new_grads[outer] = older or self.call.fresh(grad)
            hooks = outer.tensor._hooks
            if (
                hooks
                and recorder.outer.differentiated
                and id(hooks) not in self.watch.reach.objects
            ):
                recorder.refuse("it runs the hooks of a tensor that it does not name")
        self.new_data = {
            outer: self.call.fresh(tensor.detach())
            for tensor, outer in recorder.outer.rebound.items()
            if not tensor._storage.is_alias_of(outer.storage)
        }
        self._refuse_shared_memory()
        if mode.grad_enabled is not self.grad_enabled:
            recorder.refuse("it leaves the grad mode changed", "use set_grad_enabled in a `with`")
        computed = [grad for grad in self.new_grads.values() if isinstance(grad, Tensor)]
        outputs = []
        for leaf in (*leaves(self.handed_on), *computed, *self.new_data.values()):
            if isinstance(leaf, Tensor | ArrayResult):
                outputs.append(leaf if isinstance(leaf, Tensor) else leaf.tensor)
            elif (
                not isinstance(leaf, (*IMMUTABLE, type))
                and id(leaf) not in self.watch.reach.objects
            ):
                recorder.refuse(
                    f"it returns a new {type(leaf).__name__}, which a tape cannot rebuild",
                    "return tensors in tuples, lists, dicts or dataclasses",
                )
        self.outputs: list[Tensor] = list(dict.fromkeys(outputs))
        self.differentiable = [output for output in self.outputs if not output.is_leaf]
        self.rows.tape.outputs = [recorder.row(output._storage) for output in self.outputs]
        recorder.finish()

    def _refuse_shared_memory(self) -> None:
        """A replay gives each new `.grad` and `.data` memory of its own, so Python must have."""
        tensors: list[Any] = [outer.tensor for outer in self.new_data]
        tensors += [
            each.tensor._grad for each, copy in self.new_grads.items() if isinstance(copy, Tensor)
        ]
        tensors += [tensor for tensor, _ in self.recorder.handing.kept.values()]
        by_base = defaultdict(list)
        for tensor in tensors:
            by_base[tensor._storage.lineage()[-1]].append(tensor._storage.layout)
        for base, arrays in by_base.items():
            is_outside = base.serial < self.recorder.start or base.serial in self.rows.positions
            if is_outside or any(
                np.shares_memory(*two) for two in itertools.combinations(arrays, 2)
            ):
                self.recorder.refuse(
                    "it sets a `.grad` or `.data`, or keeps a tensor, that shares memory",
                    "assign a clone",
                )
        for outer, data in self.new_data.items():
            if not data._storage.is_like(outer.storage):
                self.recorder.refuse(
                    "it changes the shape, dtype or device of a tensor from outside"
                )

    def _changed_by_name(self, given: list[tuple[Any, list[Any]]]) -> Miss | None:
        """An argument that holds floats or arrays is a copy, which such a change does not reach."""
        changed = any(not same_items(children(each), before) for each, before in given)
        if not changed or self.call.changed_a_container:
            return None
        return Miss(
            Kind.RANDOM,
            "it changes a list or dict by name that it is also passed, and the argument is a copy "
            "that does not show the change",
            "use only the name or only the argument",
        )

    def _changed_state(self) -> Miss | None:
        written = [self.rows.inputs[at].storage.layout for at in self.rows.tape.writes]
        if path := self.watch.changed(written):
            return Miss(Kind.REFUSED, f"it changes `{path}`", self._rewrite_of(path))
        if self.call.changed_a_container:
            return Miss(Kind.REFUSED, "it changes a list, dict or dataclass among its arguments")
        if self.watch.reach.iterators:
            return Miss(
                Kind.REFUSED, f"it may advance the iterator `{self.watch.reach.iterators[0]}`"
            )
        return None

    def _rewrite_of(self, path: str) -> str:
        old = next((check.value for check in self.watch.checks if check.path == path), None)
        cure = "keep that in a tensor and update it in place, or change it outside"
        if type(old) in (int, float):
            added = "1" if type(old) is int else "loss.detach()"
            return (
                f"{cure}: set `{path} = fastad.tensor({path})` once, and write "
                f"`{path}.add_({added})` for `+=`"
            )
        if isinstance(old, Tensor):
            return f"{cure}: write `{path}.copy_(new)` for `{path} = new`"
        return (
            f"{cure}. A replay repeats `log.append(loss.item())` or `self.last = loss.detach()` "
            "only if no code in the function reads that name, or computes with that number"
        )

    @property
    def handed_on(self) -> Any:
        """Its results, and what it leaves in Python's state."""
        return self.results, [value for _, value in self.effects]

    @property
    def has_effects(self) -> bool:
        changes = (
            self.rows.tape.writes,
            self.new_grads,
            self.new_data,
            self.switched,
            self.modes,
            self.effects,
        )
        return any(changes) or self.recorder.functions.has_callbacks

    @property
    def initial_inputs(self) -> list[np.ndarray]:
        return [each.array if each.before is None else each.before for each in self.rows.inputs]

    @property
    def ports_on_gpu(self) -> list[bool]:
        """For each input and output. What is kept for a backward pass stays where it is made."""
        storages = [each.storage for each in self.rows.inputs]
        storages += [output._storage for output in self.outputs]
        kept = len(self.rows.tape.outputs) - len(self.outputs)
        return [each.is_on_gpu for each in storages] + [self.rows.uses_gpu] * kept

    def refuse(self, cause: str) -> None:
        self.refusal = self.refusal or Miss(Kind.REFUSED, cause)

    def undo(self) -> bool:
        """Take back all that the function did, if that is possible, so that it can run again."""
        outer, watch = self.recorder.outer, self.watch
        written = [self.rows.inputs[at].storage.layout for at in self.rows.tape.writes]
        is_tangled = self.rows.refusal or outer.rebound or self.recorder.functions.has_callbacks
        has_history = any(each.tensor._edge() is not each.edge for each in outer.values())
        if (
            is_tangled
            or self.effects
            or has_history
            or watch.reach.iterators
            or watch.draws()
            or watch.changed(written)
        ):
            return False
        self.undo_writes()
        self.call.undo()
        for each, grad in outer.grads_read.items():
            each.tensor._grad = grad and grad.tensor
        return True

    def undo_writes(self) -> None:
        for position in self.rows.tape.writes:
            each = self.rows.inputs[position]
            write("record", wrap(each.storage), wrap(Storage(each.before)))

    def returned(self) -> Any:
        returned = self.call.returned(self.results)
        return self.recorder.handing.relinked(returned, self.results, self._own_results)
