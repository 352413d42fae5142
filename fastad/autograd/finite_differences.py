"""Derivatives against finite differences, as in `torch.autograd.gradcheck`."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastad.autograd.derivative import Derivative, building_graph, or_zeros
from fastad.common.dtypes import FLOAT64
from fastad.core.read import peek
from fastad.core.tensor import Tensor, constant, to_tensor
from fastad.graph.primitives.complexes import as_pairs, join

Blocks = list[list[np.ndarray]]  # for each output and input, a matrix over their elements


class GradcheckError(RuntimeError):
    """A derivative disagrees with finite differences."""


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_batched_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Whether the Jacobians in each input that requires grad match central differences.

    A mismatch raises `GradcheckError`, unless `raise_exception` is False. Unlike torch, this checks
    every element even with `fast_mode`.
    """
    func, args = _on_reals(func, _prepared(inputs))
    variables = _variables(args)
    if not (check_forward_ad or check_backward_ad):
        raise ValueError("gradcheck: one of check_forward_ad and check_backward_ad must be True")

    def evaluate() -> list[Tensor]:
        with building_graph():
            return _floats(func(*args))

    derivative = Derivative(evaluate(), variables, False)
    numerical = _differences(evaluate, variables, eps)
    comparisons = []
    if check_backward_ad:
        backward = _analytical(derivative, False, 1)
        comparisons += [("analytical", backward, "numerical", numerical, atol, rtol)]
        again = _analytical(derivative, False, 1)
        comparisons += [("second run's", again, "first run's", backward, nondet_tol, 0)]
    if check_batched_grad:
        comparisons += [("batched", _analytical(derivative), "numerical", numerical, atol, rtol)]
    if check_forward_ad:
        forward = _analytical(derivative, True, 1)
        comparisons += [("forward mode", forward, "numerical", numerical, atol, rtol)]
    positions = [i for i, each in enumerate(args) if any(each is x for x in variables)]
    mismatch = next((text for each in comparisons for text in _mismatches(positions, *each)), None)
    if mismatch and raise_exception:
        raise GradcheckError(mismatch)
    return mismatch is None


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    **options: Any,
) -> bool:
    """Whether second derivatives match finite differences, by `gradcheck` of the backward pass."""
    func, args = _on_reals(func, _prepared(inputs))
    if grad_outputs is None:
        rng = np.random.default_rng(0)
        with building_graph():
            grad_outputs = tuple(
                constant(rng.uniform(-1, 1, y.shape)).to(y).requires_grad_()
                for y in _floats(func(*args))
            )

    def backward(*values: Any) -> tuple[Tensor, ...]:
        given, cotangents = values[: len(args)], values[len(args) :]
        variables = _variables(given)
        pulled = Derivative(_floats(func(*given)), variables, True).pull(_floats(cotangents))
        return tuple(or_zeros(pulled, variables))

    return gradcheck(
        backward,
        (*args, *_prepared(grad_outputs)),
        check_forward_ad=check_fwd_over_rev,
        check_backward_ad=check_rev_over_rev,
        **options,
    )


def _prepared(inputs: Any) -> list[Any]:
    """Inputs are nudged in place, so that a function may also reach them by name."""

    def nudgeable(value: Any) -> Any:
        if not isinstance(value, Tensor) or not value.requires_grad:
            return value
        array = value._storage.layout
        is_fit = array.flags.writeable and 0 not in array.squeeze().strides
        return value if is_fit else value.detach().contiguous().clone().requires_grad_()

    return list(map(nudgeable, inputs if isinstance(inputs, tuple | list) else (inputs,)))


def _on_reals(func: Callable[..., Any], args: list[Any]) -> tuple[Callable[..., Any], list[Any]]:
    """The same function with each complex variable as pairs, so that both parts are nudged."""
    flags = [isinstance(x, Tensor) and x.requires_grad and x.is_complex() for x in args]
    if not any(flags):
        return func, args

    def on_pairs(*values: Any) -> Any:
        pairs = zip(values, flags, strict=True)
        return func(*(join(*x.unbind(-1)) if flag else x for x, flag in pairs))

    pairs = zip(args, flags, strict=True)
    return on_pairs, [
        as_pairs(x.detach().clone()).requires_grad_() if flag else x for x, flag in pairs
    ]


def _variables(args: Sequence[Any]) -> list[Tensor]:
    variables = [each for each in args if isinstance(each, Tensor) and each.requires_grad]
    if not variables:
        raise ValueError("gradcheck: at least one input must be a tensor that requires grad")
    if any(each.dtype != FLOAT64 for each in variables):
        message = "gradcheck: an input is not float64, so finite differences will likely be off"
        warnings.warn(message, stacklevel=3)
    return variables


def _floats(outputs: Any) -> list[Tensor]:
    listed = outputs if isinstance(outputs, tuple | list) else (outputs,)
    tensors = [to_tensor("gradcheck", each) for each in listed if each is not None]
    tensors = [as_pairs(each) if each.is_complex() else each for each in tensors]
    return [each for each in tensors if each.dtype.is_floating_point]


def _differences(
    evaluate: Callable[[], list[Tensor]], variables: list[Tensor], eps: float
) -> Blocks:
    def nudged(element: Tensor, step: float) -> list[np.ndarray]:
        original = element.clone()
        try:
            element.add_(step)
            return [peek(y).astype(FLOAT64).ravel() for y in evaluate()]
        finally:
            element.copy_(original)

    blocks = [[np.empty((y.numel(), x.numel())) for x in variables] for y in evaluate()]
    for position, x in enumerate(variables):
        for column, index in enumerate(np.ndindex(x.shape)):
            above, below = (nudged(x.data[index], step) for step in (eps, -eps))
            with np.errstate(all="ignore"):
                for row, high, low in zip(blocks, above, below, strict=True):
                    row[position][:, column] = (high - low) / (2 * eps)
    return blocks


def _analytical(derivative: Any, forward: bool = False, chunk_size: int | None = None) -> Blocks:
    blocks = derivative.filled(derivative.jacobians(forward, chunk_size))
    return [
        [
            peek(block).reshape(y.numel(), x.numel())
            for block, x in zip(row, derivative.inputs, strict=True)
        ]
        for row, y in zip(blocks, derivative.outputs, strict=True)
    ]


def _mismatches(
    positions: list[int],
    name: str,
    found: Blocks,
    other: str,
    wanted: Blocks,
    atol: float,
    rtol: float,
) -> Iterator[str]:
    for output, rows in enumerate(zip(found, wanted, strict=True)):
        for position, ours, theirs in zip(positions, *rows, strict=True):
            if not np.allclose(ours, theirs, rtol, atol):
                yield (
                    f"Jacobian mismatch for output {output} with respect to input {position},\n"
                    f"{other}: {theirs}\n{name}: {ours}"
                )
