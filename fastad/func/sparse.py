"""Sparse Jacobians and Hessians: find the pattern, colour it, and make a pass for each colour."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastad.autograd.derivative import Derivative, building_graph, or_zeros
from fastad.autograd.modes import grad_mode
from fastad.common.lazy import imported
from fastad.common.pickles import publish_names
from fastad.core.apply import cast
from fastad.core.batched import Level, hide, levels_of, reveal
from fastad.core.calls import Call
from fastad.core.complexes import is_complex
from fastad.core.devices import moved
from fastad.core.entries import with_hook
from fastad.core.lines import warn
from fastad.core.mode import interruptible, mode
from fastad.core.tensor import Tensor, constant, undressed
from fastad.core.transform import Transform
from fastad.core.trees import leaves, opened
from fastad.func.differentiation import Argnums, Differentiation, checked_argnums
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.sparse import Layout
from fastad.jit.loops.trial import active_recorder
from fastad.jit.recording.run import Run
from fastad.jit.sparsity.colouring import Colouring, count, for_hessian, for_jacobian
from fastad.jit.sparsity.pattern import Pattern, has_branched, pattern_of
from fastad.ops.joining import cat


def _seeds(colours: np.ndarray, outputs: Any) -> list[Tensor]:
    """For each output and each colour, ones at the elements that have it."""
    parts, seeds = np.split(colours, np.cumsum([y.numel() for y in outputs])), []
    for part, y in zip(parts, outputs, strict=False):
        each = moved(constant(np.arange(count(colours)).reshape(-1, *[1] * y.ndim)), y.device)
        seeds.append(cast(p.eq(each, constant(part.reshape(y.shape).copy())), y.dtype.dtype))
    return seeds


def _passes(derivative: Derivative, colours: np.ndarray, outputs: Any, inputs: Any) -> Tensor:
    """For each colour, the sum of the rows that have it, end to end."""
    seeds, number = _seeds(colours, outputs), count(colours)
    if number == 1:
        parts = or_zeros(derivative.pull([each[0] for each in seeds]), inputs)
    else:
        with Level(number) as level:
            pulled = derivative.pull([hide(each, level) for each in seeds])
            parts = [reveal(each, level) for each in or_zeros(pulled, inputs)]
    rows = [part.reshape(number, x.numel()) for part, x in zip(parts, inputs, strict=True)]
    return cat(rows, 1).reshape(-1)


def _compressed(derivative: Derivative, colouring: Colouring) -> Tensor:
    inputs, outputs = ([*map(undressed, side)] for side in (derivative.inputs, derivative.outputs))
    parts = []
    if count(colouring.columns):  # first, since it is the one that may fail
        parts.append(_passes(derivative.transposed, colouring.columns, inputs, outputs))
    if count(colouring.rows):
        parts.insert(0, _passes(derivative, colouring.rows, outputs, inputs))
    return cat(parts) if parts else inputs[0].new_zeros(0)


def _blocks(matrix: Any, places: np.ndarray, heights: list[int], widths: list[int]) -> Any:
    """For each output and each input, a layout and the places of its values."""
    whole = type(matrix)((places, matrix.indices, matrix.indptr), matrix.shape)

    def block(top: int, height: int, left: int, width: int) -> tuple[bytes, np.ndarray]:
        part = whole[top : top + height, left : left + width]
        return Layout((height, width), part.indptr, part.indices).packed(), part.data.astype(int)

    tops, lefts = np.cumsum([0, *heights]), np.cumsum([0, *widths])
    return [
        [block(top, height, left, width) for left, width in zip(lefts, widths, strict=False)]
        for top, height in zip(tops, heights, strict=False)
    ]


def _are_same(first: Any, second: Any) -> bool:
    is_alike = first.shape == second.shape and np.array_equal(first.indptr, second.indptr)
    return is_alike and np.array_equal(first.indices, second.indices)


class _Sparse(Transform):
    _keywords = "argnums", None

    def __init__(self, function: Any, argnums: Argnums, is_hessian: bool) -> None:
        self._maker = "sparse_hessian" if is_hessian else "sparse_jacobian"
        super().__init__(function, checked_argnums(argnums), is_hessian)
        self._last: tuple[Pattern, Colouring] | None = None
        self.sparsity = self._sparsity  # as an attribute, which `compile` takes over

    @interruptible
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._on_a_tape(False, args, kwargs)

    @interruptible
    def _sparsity(self, /, *args: Any, **kwargs: Any) -> Any:
        """The result for these arguments, but with a one for each entry."""
        return self._on_a_tape(True, args, kwargs)

    def _on_a_tape(self, is_pattern: bool, args: Any, kwargs: dict[str, Any]) -> Any:
        """The pattern is found on a tape, so an eager call makes one too."""
        if mode.levels or levels_of(leaves(opened((args, kwargs)))):
            raise NotImplementedError(
                f"{self._maker}: cannot be used under vmap; put the vmap inside the function, "
                "which gives a block for each example"
            )
        imported("fastad.scipy.sparse:")  # before a recording would see SciPy being imported
        matrices = partial(self._matrices, is_pattern)
        if active_recorder():
            return matrices(*args, **kwargs)
        matrices.__wrapped__ = self.__wrapped__  # type: ignore[attr-defined]
        return Run(matrices, args, kwargs, lambda instance: True).returned()

    def _matrices(self, is_pattern: bool, /, *args: Any, **kwargs: Any) -> Any:
        (argnums, is_hessian), recorder = self._options, active_recorder()
        assert recorder is not None
        at = Differentiation(
            self._maker, self.__wrapped__, Call(args, kwargs), argnums, False, True
        )
        if any(map(is_complex, (*at.inputs, *at.outputs))):
            raise RuntimeError(
                f"{self._maker}: inputs and outputs must be real, but one is complex; pass and "
                "return view_as_real(z)"
            )
        derivative = self._of_gradient(at) if is_hessian else at.derivative()
        inputs: Any = derivative.inputs
        outputs: Any = derivative.outputs
        pattern = pattern_of(recorder, derivative, inputs)
        branches = partial(has_branched, recorder, inputs)
        pattern, colouring = with_hook(False, self._coloured, pattern, branches)
        sizes = ([each.numel() for each in side] for side in (outputs, inputs))
        with grad_mode(at.is_nested):
            values = None
            if not is_pattern and inputs:
                colouring, values = self._values(derivative, pattern, colouring)
            blocks = with_hook(False, _blocks, pattern.matrix, colouring.places, *sizes)
            rows = [
                at.like_inputs(list(map(partial(_matrix, values), row, inputs))) for row in blocks
            ]
        return at.like_inputs(rows) if is_hessian else at.like_outputs(rows)

    def _of_gradient(self, at: Differentiation) -> Derivative:
        first = at.derivative().with_graph(True)
        if not isinstance(at.value, Tensor) or at.value.numel() != 1:
            found = f"shape {at.value.shape}" if isinstance(at.value, Tensor) else "several"
            raise RuntimeError(
                f"{self._maker}: the function must return one number, not {found}; for "
                "constraints, return their sum weighted by the multipliers"
            )
        inputs = list(map(undressed, at.inputs))
        with building_graph(True):
            value = undressed(at.value)
            gradients = or_zeros(first.pull([value.new_ones(value.shape)]), inputs)
        return Derivative(gradients, at.inputs, at.is_nested)

    def _coloured(
        self, pattern: Pattern, branches: Callable[[], bool]
    ) -> tuple[Pattern, Colouring]:
        (_, is_hessian), last = self._options, self._last
        if is_hessian:
            pattern = pattern._replace(matrix=(pattern.matrix + pattern.matrix.T).sorted_indices())
        if last and _are_same(last[0].matrix, pattern.matrix):
            if last[0].is_opaque == pattern.is_opaque:
                return last
        elif last and last[0].matrix.shape == pattern.matrix.shape and branches():
            warn(
                f"{self._maker}: the pattern differs from that of the last call, since Python "
                "reads the variables; for a fixed pattern, write `where` or `cond` for `if`"
            )
        matrix, is_opaque = pattern
        colouring = for_hessian(matrix) if is_hessian else for_jacobian(matrix, not is_opaque)
        self._last = pattern, colouring
        return pattern, colouring

    def _values(
        self, derivative: Derivative, pattern: Pattern, colouring: Colouring
    ) -> tuple[Colouring, Tensor]:
        try:
            return colouring, _compressed(derivative, colouring)
        except RuntimeError:
            if not count(colouring.columns):
                raise
        colouring = with_hook(False, for_jacobian, pattern.matrix, False)  # a Function has no `jvp`
        self._last = pattern, colouring
        return colouring, _compressed(derivative, colouring)


def _matrix(values: Tensor | None, block: tuple[bytes, np.ndarray], variable: Tensor) -> Any:
    (layout, places), plain = block, undressed(variable)
    if values is None:
        data = plain.new_ones(len(places))
    else:
        data = cast(p.take(values, constant(places), param=0), plain.dtype.dtype)
    kind = imported("fastad.scipy.sparse._tensors:DerivativeArray")
    return kind.of(data, layout)


def sparse_jacobian(func: Callable[..., Any], argnums: Argnums = 0) -> Any:
    """A function that gives the Jacobian of `func` as a `scipy.sparse.csr_array`.

    It has a row for each element of the result and a column for each of the argument, and nests as
    `jacrev`'s does. Its pattern holds for any values of that argument. The function's `.sparsity`
    takes the same arguments, and gives a one for each entry.
    """
    return _Sparse(func, argnums, False)


def sparse_hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Any:
    """A function that gives the second derivatives of a scalar `func`, as `sparse_jacobian` does.

    The matrix has both triangles.
    """
    return _Sparse(func, argnums, True)


publish_names("fastad.func", {"sparse_hessian": sparse_hessian, "sparse_jacobian": sparse_jacobian})
