"""The source of random bits: a key and a counter, which a tape treats like any tensors."""

import os
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from fastad.common.devices import CPU, device
from fastad.common.dtypes import INT64
from fastad.common.forks import Lock, in_child
from fastad.core.access import raw_array
from fastad.core.apply import cast
from fastad.core.batched import hide
from fastad.core.devices import checked_device, moved
from fastad.core.mode import mode, switched
from fastad.core.recipes import drawn
from fastad.core.tensor import Tensor, constant, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.statements import contiguous_strides
from fastad.graph.tasks import Shape
from fastad.ops.writing import assign

__all__ = [
    "Generator", "default_generator", "get_rng_state", "initial_seed", "manual_seed", "seed",
    "set_rng_state",
]  # fmt: skip

_UNSEEDED = 67280421310721  # what torch's new generators report
_BYTE_WEIGHTS = 256 ** np.arange(8, dtype=INT64)
_lock = Lock()


def _exclusively() -> Any:
    """A context in which no other thread, and no other replay, uses a generator."""
    if mode.recorder:
        mode.recorder.needs(_lock)
    return _lock.inner


def _fresh_seed() -> int:
    """63 random bits. The module `secrets` would load OpenSSL, which takes 5 ms."""
    return int.from_bytes(os.urandom(8)) >> 1


class Generator:
    """A stream of draws. Its two tensors only ever change in place, so every tape sees it live."""

    def __init__(self, device: Any = "cpu") -> None:
        self.device = checked_device("Generator", device)  # though its draws may be made on either
        self._key, self._counter = constant(np.array(_UNSEEDED)), constant(np.array(0))

    def manual_seed(self, seed: int) -> "Generator":
        """Make the draws that follow repeatable. They are not the draws that torch makes."""
        if not -(2**63) <= (seed := int(seed)) < 2**64:
            raise ValueError(f"manual_seed: the seed {seed} would overflow 64 bits")
        with _exclusively():
            assign("manual_seed", self._key, (seed + 2**63) % 2**64 - 2**63)
            assign("manual_seed", self._counter, 0)
        return self

    def seed(self) -> int:
        """Take a seed from the operating system, and return it."""
        if mode.recorder:
            mode.recorder.refuse("it takes a seed from the system", "call seed() before the call")
        self.manual_seed(fresh := _fresh_seed())
        return fresh

    def initial_seed(self) -> int:
        """The seed that this generator was last given."""
        return self._key.item() % 2**64

    def get_state(self) -> Tensor:
        """The state, in 16 bytes that torch cannot use: the key, then the counter."""
        with _exclusively():
            words = p.where(constant(np.array([[True], [False]])), self._key, self._counter)
        weights = constant(_BYTE_WEIGHTS.copy())
        return p.quotient(words & weights * 255, weights).byte().reshape(16)

    def set_state(self, new_state: Tensor) -> "Generator":
        """This generator, put back in a state that `get_state` gave."""
        state = to_tensor("set_state", new_state)
        if state.dtype != "uint8":
            raise TypeError(f"set_state: the state must be a uint8 tensor, not {state.dtype}")
        if state.shape != (16,):
            raise RuntimeError(
                f"set_state: expected the 16 bytes of fastad's get_state, not shape {state.shape}"
            )
        key, counter = (cast(state, INT64).reshape(2, 8) * constant(_BYTE_WEIGHTS.copy())).sum(1)
        with _exclusively():
            self._key.copy_(key)
            self._counter.copy_(counter)
        return self


default_generator = Generator()
_system_seed = default_generator.seed()


def _reseed_unless_seeded() -> None:
    """Or forked workers would all make the same draws."""
    global _system_seed
    if (key := raw_array(default_generator._key)) == _system_seed:
        key[...] = _system_seed = _fresh_seed()


in_child(_reseed_unless_seeded)


class Stream(NamedTuple):
    """A generator, and where to compute its draws. They are the same on every device."""

    generator: Generator | None
    device: device


Source = Generator | Stream | None


def _positions(shape: Shape, device: device) -> Tensor:
    """Each element's own number, from short constants so that a tape need not store them all."""
    np.empty(shape, np.uint8)  # an impossible shape fails here, before the sums below fill memory
    offsets = constant(np.zeros((), INT64))
    for grid, stride in zip(np.indices(shape, sparse=True), contiguous_strides(shape), strict=True):
        offsets = offsets + moved(constant(grid * stride), device)
    return moved(offsets, device)


def _next_bits(generator: Generator, shape: Shape) -> np.ndarray:
    """What the rest of `_bits` computes, where nothing needs to see its steps."""
    offsets = np.arange(np.empty(shape, np.uint8).size, dtype=INT64).reshape(shape)
    key, counter = raw_array(generator._key), raw_array(generator._counter)
    with _lock.inner:
        key, counters = key.copy(), counter + offsets
        counter += offsets.size
    return np.asarray(p.philox.compute(key, counters))


def _bits(shape: Shape, source: Source) -> Tensor:
    """64 random bits for each element. Every draw comes from here."""
    generator, device = source if isinstance(source, Stream) else (source, CPU)
    generator = default_generator if generator is None else generator
    if not isinstance(generator, Generator):
        raise TypeError(f"generator must be a fastad.Generator, not {type(generator)}")
    if any(level.randomness == "error" for level in mode.levels):
        raise RuntimeError(
            "vmap: a random operation was called in randomness error mode; pass randomness='same' "
            "or 'different', or draw outside"
        )
    if device is CPU and (bits := drawn(partial(_next_bits, generator, shape))) is not None:
        return bits
    apart = [level for level in mode.levels if level.randomness == "different"]
    shape = (*(level.size for level in apart), *shape)
    offsets = _positions(shape, device)
    with _exclusively(), switched(active=None):  # all examples share the counter
        key, counters = generator._key.clone(), generator._counter + offsets
        generator._counter.add_(offsets.numel())
    return reduce(hide, apart, p.philox(key, counters))


def low_bits(count: int, shape: Shape, generator: Source) -> Tensor:
    """Integers of `count` random bits. With all 64, half of them are negative."""
    bits = _bits(shape, generator)
    return bits if count == 64 else bits & 2**count - 1


# These are not bound methods, whose pickles would take a copy of the generator to a worker.


def manual_seed(seed: int) -> Generator:
    """Make the default generator's draws repeatable, and return it. They are not torch's."""
    return default_generator.manual_seed(seed)


def seed() -> int:
    """Seed the default generator from the operating system, and return that seed."""
    return default_generator.seed()


def initial_seed() -> int:
    """The seed that the default generator was last given."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's state, in 16 bytes that torch cannot use."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Put the default generator back in a state that `get_rng_state` gave."""
    default_generator.set_state(new_state)
