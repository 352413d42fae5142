"""The first half of a call path: whether the arguments and the state are as they were recorded."""

import reprlib
from collections import Counter
from typing import Any

import numpy as np

from fastad.autograd.engine import reachable
from fastad.common.defaults import defaults
from fastad.common.dtypes import SUPPORTED
from fastad.core.arguments import argument_array
from fastad.core.calls import is_live
from fastad.core.fields import Fields, Openable, slots_of
from fastad.core.mode import mode
from fastad.core.tensor import Tensor
from fastad.core.trees import children, is_container, leaves
from fastad.jit.equality import compares_by_value, same_items
from fastad.jit.misses import Kind, Miss
from fastad.jit.recording.outer import OuterTensor
from fastad.jit.recording.run import Run
from fastad.jit.source import Script, tuple_of
from fastad.jit.state.arrays import ArrayGuard

_ON_CPU = "{0}.is_plain or {0}.is_portable"  # and not batched


def _entangled(tensors: tuple[Tensor, ...], sources: list[int], goals: list[int]) -> bool:
    """Whether gradients would flow between tensors that a tape takes to be independent."""
    if len(set(map(id, tensors))) < len(tensors):
        return True
    targets = [edge for position in goals if (edge := tensors[position]._edge())]
    edges = [edge for i in sources if (node := tensors[i]._edge()) for edge in node.edges if edge]
    oldest = min((target.serial for target in targets), default=0)
    return bool(targets) and not set(targets).isdisjoint(reachable(edges, oldest))


def _another_value(label: str, value: Any) -> Miss:
    if value is None or compares_by_value(value):
        return Miss(Kind.ARGUMENT, f"{label} changed from {reprlib.repr(value)}")
    return Miss(
        Kind.ARGUMENT,
        f"{label} is no longer the same {type(value).__name__} object",
        "pass the same object each time, or its parts in a tuple, list, dict or dataclass",
    )


class Preconditions:
    """Writes the checks to its `script`, and notes the variables in which that finds each input."""

    def __init__(self, run: Run, arrays: ArrayGuard) -> None:
        self.run, self.recorder, self.script = run, run.recorder, Script()
        self.names: dict[OuterTensor, str] = {}
        self.arrays: dict[int, str] = {}  # this and the next by input position
        self.storages: dict[int, str] = {}
        self.expected_arrays: list[tuple[str, str, np.ndarray]] = []
        self.instances: dict[int, str] = {}  # of dataclasses, by the id of the recorded one
        self.unread: list[OuterTensor] = []  # in their fields that no code names
        self.bound = iter(run.bound)
        self.check_arguments()
        self.check_outer_tensors()
        self.check_arrays()
        run.watch.write_checks(self.script)
        arrays.write(self.script)

    def require(self, condition: str, cause: str) -> None:
        self.script.require(condition, Miss(Kind.ARGUMENT, cause))

    def check_arguments(self) -> None:
        script, args, kwargs = self.script, self.run.args, self.run.kwargs
        state, enabled = script.name(mode), script.name(self.run.grad_enabled)
        grad_mode = f"{state}.observer is None and {state}.grad_enabled is {enabled}"
        self.require(grad_mode, "the grad mode changed")
        same_default = f"{script.name(defaults)}.stamp is {script.name(defaults.stamp)}"
        self.require(same_default, "the default dtype or device changed")
        if self.recorder.locks:  # it draws random numbers
            self.require(f"not {state}.levels", "it was called under vmap")
        keywords = f"tuple(kwargs) == {script.name(tuple(kwargs))}" if kwargs else "not kwargs"
        self.require(
            f"len(args) == {len(args)} and {keywords}", "the arguments' number or names changed"
        )
        variables = self.unpack(
            "(*args, *kwargs.values())" if kwargs else "args", len(args) + len(kwargs)
        )
        for variable, label, value in zip(
            variables, self.run.labels, self.run.arguments, strict=True
        ):
            self.check_argument(variable, f"argument `{label}`", value)
        for outer in self.unread:
            self.names.setdefault(outer, script.name(outer.tensor))
        self.check_distinct_instances()

    def unpack(self, expression: str, count: int) -> list[str]:
        variables = [f"v{len(self.script.lines)}_{i}" for i in range(count)]
        self.script.lines.append(f"{tuple_of(variables)} = {expression}")
        return variables

    def check_argument(self, variable: str, label: str, value: Any, is_field: bool = False) -> None:
        script = self.script
        kind = f"type({variable}) is {script.name(type(value))}"
        if isinstance(value, Fields):
            self.check_instance(variable, label, value)
        elif is_container(value):
            is_dict = isinstance(value, dict)
            keys = script.call(same_items, variable, script.name(tuple(value))) if is_dict else ""
            self.require(
                f"{kind} and {keys or f'len({variable}) == {len(value)}'}",
                f"the nesting of {label} changed",
            )
            parts = self.unpack(f"{variable}.values()" if is_dict else variable, len(value))
            for part, child in zip(parts, children(value), strict=True):
                self.check_argument(part, label, child, is_field)
        elif not is_live(value, is_field):
            script.require_same(variable, value, _another_value(label, value))
        elif isinstance(value, Tensor):
            self.require(kind, f"the type of {label} changed")
            self.check_tensor(variable, label, self.recorder.outer[next(self.bound).serial])
        else:
            position = self.run.rows.positions[next(self.bound).serial]
            is_any_float = isinstance(value, float) and not self.recorder.tells_floats_apart
            self.require(
                f"isinstance({variable}, float)" if is_any_float else kind,
                f"the type of {label} changed",
            )
            if isinstance(value, np.ndarray):
                self.expected_arrays.append((variable, label, value))
                if value.dtype not in SUPPORTED:
                    self.require(
                        f"{variable}.dtype == {script.name(value.dtype)}",
                        f"the dtype of {label} changed",
                    )
                    variable = script.let(script.call(argument_array, variable))
            else:
                variable = script.let(script.call(np.array, variable))
            self.arrays[position] = variable

    def check_instance(self, variable: str, label: str, fields: Fields) -> None:
        script, reach, source = self.script, self.run.watch.reach, fields.source
        if (twin := self.instances.setdefault(id(source), variable)) is not variable:
            self.require(f"{variable} is {twin}", f"{label} is no longer the same as another")
            return
        conditions = [f"type({variable}) is {script.name(fields.kind)}"]
        if fields.kind.__dictoffset__:
            conditions.append(f"{variable}.__dict__.keys() == {script.name(set(vars(source)))}")
        unset = (script.name(name) for name in slots_of(fields.kind) if name not in fields)
        conditions += [f"not {script.call(hasattr, variable, name)}" for name in unset]
        changed = Miss(Kind.ARGUMENT, f"the type or the attributes of {label} changed")
        script.require(" and ".join(conditions), changed)
        named = {key: each for key, each in reach.objects.items() if type(each) is fields.kind}
        if id(source) in named:
            script.require_same(variable, source, _another_value(label, source))
        elif named:
            cause = f"{label} is now one that the function also has"
            self.require(f"id({variable}) not in {script.name(named)}", cause)
        with script.block("try", f"except AttributeError: return {script.name(changed)}"):
            is_ours = issubclass(fields.kind, Openable)  # and so read by code that is not watched
            read = (name for name in fields if is_ours or name in reach.usage.attributes)
            parts = {name: script.let(script.attribute(variable, name)) for name in read}
        for name, child in fields.items():
            if name in parts:
                self.check_argument(parts[name], f"{label[:-1]}.{name}`", child, is_field=True)
            else:
                self.pass_over(child)

    def pass_over(self, tree: Any) -> None:
        """The tape has inputs for a field that no code names, but does not read them."""
        for leaf in filter(lambda leaf: is_live(leaf, True), leaves(tree)):
            storage = next(self.bound)
            if isinstance(leaf, Tensor):
                self.unread.append(self.recorder.outer[storage.serial])
            else:
                blank = np.zeros(storage.array.shape, storage.array.dtype)
                self.arrays[self.run.rows.positions[storage.serial]] = self.script.name(blank)

    def check_distinct_instances(self) -> None:
        """Python can tell that two are one by `is`, or by an `==` that compares no fields."""
        usage, kinds = self.run.watch.reach.usage, map(type, self.run.call.instances)
        can_tell = usage.compares_identity or "id" in usage.globals
        if len(self.instances) > 1 and (
            can_tell or any(each.__eq__ is object.__eq__ for each in kinds)
        ):
            identities = ", ".join(f"id({each})" for each in self.instances.values())
            self.require(
                f"len({{{identities}}}) == {len(self.instances)}", "two arguments are now one"
            )

    def check_arrays(self) -> None:
        with self.script.block("if not skips_shapes"):
            self.check_each_array("shape")
            self.check_each_array("dtype")
        if self.recorder.depends_on_layout:
            self.check_each_array("strides")

    def check_each_array(self, attribute: str) -> None:
        for variable, label, array in self.expected_arrays:
            expected = getattr(array, attribute)
            condition = f"{variable}.{attribute} == {self.script.name(expected)}"
            self.require(condition, f"the {attribute} of {label} changed from {expected}")

    def check_tensor(self, variable: str, label: str, outer: OuterTensor) -> None:
        script, storage = self.script, outer.storage
        is_pinned = outer.pinned or "id" in self.run.watch.reach.usage.globals
        if outer in self.names or is_pinned or not outer.passed:
            twin = self.names.get(outer) or script.name(outer.tensor)
            self.require(
                f"{variable}._storage is {twin}._storage",
                f"{label} is no longer one that the function also has",
            )
        if outer in self.names or not outer.passed:
            return
        self.names[outer] = variable
        self.require(f"{variable}._weak is {outer.tensor._weak}", f"the type of {label} changed")
        place = "{0}.is_on_gpu and not {0}.levels" if storage.is_on_gpu else _ON_CPU
        self.require(place.format(f"{variable}._storage"), f"the device of {label} changed")
        self.check_edge(variable, label, outer)
        position = self.run.rows.positions.get(storage.serial)
        if position is not None and self.run.rows.inputs[position].passed:
            self.read_through(variable, position)
            self.expected_arrays.append((self.arrays[position], label, storage.array))

    def read_through(self, variable: str, position: int) -> None:
        """Take an input from whatever memory a tensor has at the time of the call."""
        self.storages[position] = self.script.let(f"{variable}._storage")
        self.arrays[position] = f"{self.storages[position]}.array"

    def check_captured_memory(self) -> None:
        """Assigning to `.data` gives a tensor other memory, and leaves its views with the old."""
        script, recorder = self.script, self.recorder
        captured = dict(self.run.watch.reach.tensors)
        for each in recorder.outer.values():
            if each.pinned or not each.passed:
                captured[each.tensor] = each.storage
        users = Counter(step for storage in captured.values() for step in storage.lineage())
        for tensor, storage in captured.items():
            present, recorded = f"{script.name(tensor)}._storage", script.name(storage)
            position = recorder.rows.positions.get(storage.serial)
            may_change = not any(
                step.serial in recorder.rows.positions for step in storage.lineage()
            )
            if position is not None and users[storage] == 1:
                if position in self.storages:
                    continue
                self.read_through(script.name(tensor), position)
                present, may_change = self.storages[position], True
            otherwise = f" or {present}.is_like({recorded}, {recorder.depends_on_layout})"
            cause = f"`.data` of a captured tensor of shape {storage.array.shape} was assigned"
            script.require(
                f"{present} is {recorded}{otherwise * may_change}", Miss(Kind.STATE, cause)
            )

    def check_edge(self, variable: str, label: str, outer: OuterTensor) -> None:
        edge, hooks = outer.edge, outer.tensor._hooks
        if self.recorder.outer.differentiated and (edge or outer.grad_is_set):
            same = f"{variable}._hooks is {self.script.name(hooks)}"
            self.require(
                same if hooks else f"not {variable}._hooks", f"the hooks of {label} changed"
            )
        present = f"{variable}._node"
        if outer.passed or outer.tensor._base is not None:
            present = f"({present} if {variable}._base is None else {variable}._edge())"
        self.require(
            f"type({present}) is {self.script.name(type(edge))}" if edge else f"{present} is None",
            f"requires_grad or is_leaf of {label} changed",
        )

    def check_outer_tensors(self) -> None:
        script, recorder = self.script, self.recorder
        for outer in recorder.outer.values():
            if not outer.passed:
                self.names[outer] = name = script.name(outer.tensor)
                label = f"a captured tensor of shape {outer.tensor.shape}"
                self.check_edge(name, label, outer)
        for outer, grad in recorder.outer.grads_read.items():
            label = f"`.grad` of a tensor of shape {outer.tensor.shape}"
            variable = script.let(f"{self.names[outer]}.grad")
            self.require(
                f"{variable} is {'not ' * bool(grad)}None", f"whether {label} is None changed"
            )
            if grad:
                self.check_tensor(variable, label, grad)
        self.check_captured_memory()
        self.check_independence()
        self.check_identities()

    def check_identities(self) -> None:
        """Python can tell that two tensors are one, by `is` or by looking one up in a dict."""
        reach = self.run.watch.reach
        passed = [name for each, name in self.names.items() if each.passed and not each.pinned]
        if passed and (reach.usage.compares_identity or reach.has_tensor_keys):
            named = self.script.name(frozenset(map(id, reach.tensors)))
            identities = ", ".join(f"id({name})" for name in passed)
            condition = f"len({{{identities}}} - {named}) == {len(passed)}"
            self.require(condition, "a tensor argument is now one that the function also has")

    def check_independence(self) -> None:
        """A backward pass on the tape took its outer tensors for distinct, and stopped at them."""
        recorder = self.recorder
        involved = [
            each
            for each in recorder.outer.values()
            if each.edge in recorder.outer.differentiated
            or each.grad_is_set
            or each in recorder.outer.grads_read
        ]
        sources = [i for i, each in enumerate(involved) if each.edge and each.edge.edges]
        if len(involved) > 1 and (sources or any(each.passed for each in involved)):
            goals = [i for i, each in enumerate(involved) if each.edge in recorder.outer.goals]
            tensors = tuple_of(self.names[each] for each in involved)
            check = self.script.call(_entangled, tensors, str(sources), str(goals))
            self.require(f"not {check}", "tensors that it differentiates depend on each other")
