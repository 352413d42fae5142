"""`check=True`: compare a replay with what Python does now.

Python's run is recorded and replayed too. Equal computations then give equal bits, so rounding
can never be taken for a difference, however ill-conditioned the function is.
"""

from typing import Any

import numpy as np

from fastad.jit.misses import Miss
from fastad.jit.recording import Recording, Run
from fastad.jit.script import same
from fastad.jit.trees import children, is_container


def difference(
    replayed: tuple[Any, list[np.ndarray]], run: Run, fresh: Recording | Miss
) -> str | None:
    if isinstance(fresh, Miss):
        return fresh.cause
    if (expected := fresh.rehearse(run.initial_inputs)) is None:
        return "a value that Python read is not the one that the replay computed"
    if not _same_tree(replayed[0], expected[0]) or len(replayed[1]) != len(expected[1]):
        return "the structure of its results, or a Python value among them, is not the same"
    for got, wanted in zip(replayed[1], expected[1], strict=True):
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            return f"it gave {got.dtype}{list(got.shape)} for {wanted.dtype}{list(wanted.shape)}"
        if (wrong := (got != wanted) & ((got == got) | (wanted == wanted))).any():
            return f"it gave {got[wrong][0]} for {wanted[wrong][0]}"
    return None


def _same_tree(first: Any, second: Any) -> bool:
    if not is_container(first):
        return same(first, second)
    if type(first) is not type(second) or len(first) != len(second):
        return False
    same_keys = not isinstance(first, dict) or list(first) == list(second)
    return same_keys and all(map(_same_tree, children(first), children(second)))
