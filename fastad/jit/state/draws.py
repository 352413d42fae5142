"""Random draws that are not fastad's, which a tape would repeat for ever."""

import pickle
import random
from collections import ChainMap
from types import FrameType
from typing import Any

import numpy as np

from fastad.jit.state.names import first_argument

_SYSTEM = {
    vars(random.SystemRandom)[name].__code__ for name in ("getrandbits", "random", "randbytes")
}


def is_generator(value: Any) -> bool:
    kinds = np.random.Generator, np.random.RandomState, np.random.BitGenerator
    return isinstance(value, (*kinds, np.random.SeedSequence, random.Random))


def state_of(generator: Any) -> bytes:
    # A `SystemRandom` has none, and `takes_entropy` sees its draws.
    return b"" if isinstance(generator, random.SystemRandom) else pickle.dumps(generator)


def global_state() -> bytes:
    return pickle.dumps((np.random.get_state(legacy=False), random.getstate()))


def takes_entropy(frame: FrameType) -> bool:
    """Whether a frame asks the system for random bits, as a generator without a seed does."""
    if frame.f_code is random.Random.seed.__code__:
        return frame.f_locals["a"] is None
    if frame.f_code not in _SYSTEM or (caller := frame.f_back) is None:
        return False
    # NumPy also takes some for a copy of a generator, and for `RandomState(seed)`, and drops them.
    return caller.f_globals.get("__name__") != "numpy.random._pickle" and not _gives_seed(caller)


def _gives_seed(caller: FrameType) -> bool:
    constant, *names = first_argument(caller.f_code, caller.f_lasti, "RandomState")
    value = ChainMap(dict(caller.f_locals), caller.f_globals).get(names[0]) if names else constant
    for name in names[1:]:
        value = getattr(value, name, None)
    return value is not None
