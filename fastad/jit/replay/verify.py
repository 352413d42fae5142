"""`check=True`: compare a replay with what Python does now.

Python's run is recorded and replayed too. Equal computations then give equal bits, so rounding
can never be taken for a difference, however ill-conditioned the function is.
"""

from typing import Any

import numpy as np

from fastad.jit.equality import same_tree
from fastad.jit.misses import Miss
from fastad.jit.recording.run import Run
from fastad.jit.replay.recording import Recording


def difference(
    replayed: tuple[Any, list[np.ndarray]], run: Run, fresh: Recording | Miss
) -> str | None:
    if isinstance(fresh, Miss):
        return fresh.cause
    if (expected := fresh.dry_run(run.initial_inputs)) is None:
        return "a value that Python read is not the one that the replay computed"
    if not same_tree(replayed[0], expected[0]) or len(replayed[1]) != len(expected[1]):
        return "the structure of its results, or a Python value among them, is not the same"
    for got, wanted in zip(replayed[1], expected[1], strict=True):
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            return f"it gave {got.dtype}{list(got.shape)} for {wanted.dtype}{list(wanted.shape)}"
        if (wrong := (got != wanted) & ((got == got) | (wanted == wanted))).any():
            return f"it gave {got[wrong][0]} for {wanted[wrong][0]}"
    return None
