"""Running the methods of a user's `Function`, each with its `ctx`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastad.autograd.foreign import Outcome, recall
from fastad.common.devices import device
from fastad.common.dtypes import DType
from fastad.core.mode import mode, switched
from fastad.core.tensor import Tensor, to_tensor, undressed
from fastad.core.trees import join_tensors, leaves, split_tensors


class FunctionCtx:
    """The `ctx` in which `forward` leaves things for `backward`. It takes any attribute."""

    __slots__ = ("__dict__", "_constant", "_dirty", "_for_jvp", "_materializes", "_needs", "_saved")

    def __init__(self, needs: tuple[bool, ...], saved: tuple[Any, ...] = ()) -> None:
        self._needs, self._saved, self._materializes = needs, saved, True
        self._for_jvp: tuple[Any, ...] = ()
        self._dirty: tuple[Any, ...] = ()
        self._constant: tuple[Any, ...] = ()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    @property
    def needs_input_grad(self) -> tuple[bool, ...]:
        """For each argument of `apply`, whether it is a tensor that needs a gradient."""
        return self._needs

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given, or within `jvp`, what `save_for_forward` was."""
        return self._saved

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep tensors, arrays or None for `backward`, which raises if one was since written to."""
        self._saved = _tensors("save_for_backward", tensors)

    def save_for_forward(self, *tensors: Any) -> None:
        """Keep tensors, arrays or None for `jvp`, which finds them in `saved_tensors`."""
        self._for_jvp = _tensors("save_for_forward", tensors)

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that `forward` wrote to in place. It must also return them."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare the outputs that take no gradient, so that they do not require grad."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether a missing gradient reaches `backward` as zeros (the default) or None."""
        self._materializes = bool(value)


def _tensors(operation: str, values: Sequence[Any]) -> tuple[Tensor | None, ...]:
    return tuple(None if each is None else to_tensor(operation, each) for each in values)


class Forward(NamedTuple):
    """What a tape can hold of a call. The note is its context, without the `tensors`."""

    outputs: tuple[Any, ...]
    is_single: bool
    dirty: tuple[int, ...]  # this and the next are positions among the outputs
    constant: tuple[int, ...]
    materializes: bool
    tensors: list[Tensor]
    layout: str | None  # of the context, unless it has other values too
    has_left: bool  # its context holds floats that it may have computed outside tensors


@switched(in_function=True)
def run_forward(function: Any, needs: tuple[bool, ...], *args: Any) -> Outcome:
    ctx, reads = FunctionCtx(needs), mode.floats_read
    if hasattr(function, "setup_context"):
        result, mode.floats_read = function.forward(*args), reads  # it cannot reach the context
        function.setup_context(ctx, args, result)
    else:
        result = function.forward(ctx, *args)
    given = result if isinstance(result, tuple) else (result,)
    dirty, constant = (
        tuple(i for i, output in enumerate(given) if any(output is each for each in marked))
        for marked in (ctx._dirty, ctx._constant)
    )
    if len(dirty) < len(ctx._dirty):
        raise RuntimeError(
            f"{function.__name__}: each tensor that is marked dirty must be returned"
        )
    context, tensors = split_tensors((ctx._saved, ctx._for_jvp, vars(ctx)))
    is_plain = all(leaf is Tensor or leaf is None for leaf in leaves(context))
    outputs, is_single = tuple(map(as_result, given)), not isinstance(result, tuple)
    layout = repr(context) if is_plain else None
    known = set(map(id, (*leaves(args), *outputs)))
    has_left = mode.floats_read > reads and any(
        _holds_floats(each) and id(each) not in known for each in (*tensors, *leaves(context))
    )
    mode.floats_read = reads  # a `backward` that calls this Function loses nothing by it
    done = Forward(
        outputs, is_single, dirty, constant, ctx._materializes, tensors, layout, has_left
    )
    return Outcome(done, context)


def _holds_floats(value: Any) -> bool:
    """Whether it may. Any object might be a factorisation or an interpolant."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return np.dtype(value.dtype).kind in "fc"
    return not isinstance(value, int | str | type | DType | device | slice | None)


@switched(in_function=True)
def run_derivative(
    function: Any, needs: Any, context: Any, method: str, tensors: list[Tensor], *values: Any
) -> Outcome:
    template = context or recall(int(tensors[-1])).note
    for_backward, for_jvp, attributes = join_tensors(template, tensors)
    ctx = FunctionCtx(needs, for_jvp if method == "jvp" else for_backward)
    vars(ctx).update(attributes)
    results = getattr(function, method)(ctx, *values)
    return Outcome(tuple(map(as_result, results if isinstance(results, tuple) else (results,))))


def as_result(value: Any) -> Any:
    is_numpy = isinstance(value, np.ndarray | np.floating)
    return to_tensor("a Function's result", np.asarray(value)) if is_numpy else undressed(value)
