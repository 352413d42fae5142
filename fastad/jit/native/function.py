"""`Compiled.native`: one tape as a function that Numba's code can call."""

import copy
from collections.abc import Callable
from operator import methodcaller
from typing import Any

import numpy as np

from fastad.common.dtypes import FLOAT16, SUPPORTED
from fastad.core.arguments import LIVE_TYPES, argument_array
from fastad.core.fields import Fields
from fastad.core.mode import mode
from fastad.core.tensor import Tensor
from fastad.core.transform import Transform, name_of
from fastad.core.trees import children, is_container, tree_map
from fastad.errors import GuardError, ReplayError
from fastad.jit.native.dispatcher import Argument, make_dispatcher
from fastad.jit.replay.ports import Slot
from fastad.jit.replay.recording import Recording
from fastad.kernels.runtime.executable import CpuExecutable
from fastad.kernels.runtime.external import EntryPoint

Fitting = Callable[[Any], tuple[Recording, list[np.ndarray]]]  # for arguments, with its inputs

_NUMBERS = (bool, int, np.bool_, np.integer)
_NUMBA_DTYPES = SUPPORTED - {FLOAT16}

# Numba never unloads machine code, and does not say when the last of its callers has gone.
_in_use: list[Any] = []


class Native:
    """One tape as a function of arrays, scalars and tuples of them, for `@njit` code or Python."""

    def __init__(self, compiled: Transform, fitting: Fitting, examples: tuple[Any, ...]) -> None:
        self._compiled, self._name = compiled, name_of(compiled.__wrapped__)
        examples = tree_map(_plain, examples)
        _check_parts("an argument", examples, (*LIVE_TYPES, *_NUMBERS), TypeError)
        recording, inputs = fitting(examples)
        ports, program = recording.ports, recording.executable.program
        if ports.needs_python:
            raise ReplayError(f"native: {self._name} needs Python, since {ports.needs_python}")
        _check_parts("a result", ports.results, (Slot, float, np.floating, *_NUMBERS), ReplayError)
        own = [*(program.inputs[port] for port in ports.arguments), *program.outputs]
        if any(port.dtype == FLOAT16 for port in own):
            raise TypeError("native: Numba has no float16; convert it inside the function")
        places = iter(ports.arguments)

        def argument(leaf: Any) -> Any:
            if not isinstance(leaf, LIVE_TYPES):
                return leaf
            port = next(places)
            return Argument(port, inputs[port].strides if ports.depends_on_layout else None)

        captured = {i: array.view() for i, array in enumerate(inputs) if i not in ports.arguments}
        assert isinstance(recording.executable, CpuExecutable)
        entry_point = EntryPoint(recording.executable, captured, ports.draws)
        self._dispatcher, self._numba_type_ = make_dispatcher(
            self._name, entry_point, program, tree_map(argument, examples), ports.results
        )
        self._examples = copy.deepcopy(examples)
        _in_use.append((entry_point, self._dispatcher))

    def __call__(self, *args: Any) -> Any:
        if mode.recorder:
            mode.recorder.refuse("it calls a native function", "call the compiled function itself")
        return self._dispatcher(*map(_for_numba, args))

    def __repr__(self) -> str:
        return f"<fastad.native({self._name})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return methodcaller("native", *self._examples), (self._compiled,)


def _plain(leaf: Any) -> Any:
    """Numba knows nothing of tensors, subclasses or the other byte order."""
    if isinstance(leaf, Tensor):
        if leaf.requires_grad and mode.grad_enabled:
            raise ReplayError("native: an argument requires grad; detach it")
        if not isinstance(leaf._storage.array, np.ndarray):
            raise ReplayError("native: an argument is on the GPU, but Numba's code is on the CPU")
        return leaf.numpy()
    return argument_array(leaf) if isinstance(leaf, np.ndarray) else leaf


def _for_numba(value: Any) -> Any:
    if type(value) is float or (type(value) is np.ndarray and value.dtype in _NUMBA_DTYPES):
        return value
    if isinstance(value, tuple | list):
        return tuple(map(_for_numba, value))
    value = _plain(value)
    is_known = value is None or isinstance(value, (*LIVE_TYPES, *_NUMBERS))
    if not is_known or getattr(value, "dtype", None) == FLOAT16:
        kind = getattr(value, "dtype", type(value).__name__)
        raise GuardError(f"a native function was given an argument of the type {kind}")
    return value


def _check_parts(role: str, tree: Any, kinds: tuple[type, ...], error: type[Exception]) -> None:
    if is_container(tree) and not isinstance(tree, dict):
        for child in children(tree):
            _check_parts(role, child, kinds, error)
    elif tree is not None and not isinstance(tree, kinds):
        if isinstance(tree, complex | np.complexfloating):
            raise error(f"native: {role} is a complex number; make it an array, with np.array(z)")
        kind = tree.kind if isinstance(tree, Fields) else type(tree)
        raise error(
            f"native: {role} is a {kind.__name__}, but only arrays, numbers and tuples of "
            "them can pass to and from Numba; wrap the function in one that has only those"
        )
