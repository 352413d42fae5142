"""Saving memory by computing values again, as in `torch.utils.checkpoint`."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any, TypeVar

from fastad.autograd.recomputing import recomputed
from fastad.common.lazy import answer_other_names

__all__ = ["checkpoint", "checkpoint_sequential"]

_Result = TypeVar("_Result")


def checkpoint(
    function: Callable[..., _Result],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> _Result:
    """`function(*args, **kwargs)`, which keeps no graph, and runs again in the backward pass.

    It always acts as torch's does with `use_reentrant=False`, and always checks the shapes. While a
    function is recorded, and under `vmap` and in forward mode, it is a plain call.
    """
    return recomputed(partial(function, *args, **kwargs), preserve_rng_state)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:
    """The functions applied in turn, with a `checkpoint` for each of `segments` but the last."""
    layers = list(functions)
    if not 1 <= segments <= len(layers):
        raise ValueError(
            f"checkpoint_sequential: {len(layers)} functions have no {segments} segments"
        )

    def run(start: int, stop: int | None, value: Any) -> Any:
        return reduce(lambda value, layer: layer(value), layers[start:stop], value)

    size = len(layers) // segments
    for start in range(0, size * (segments - 1), size):
        input = recomputed(partial(run, start, start + size, input), preserve_rng_state)
    return run(size * (segments - 1), None, input)


answer_other_names(__name__)
