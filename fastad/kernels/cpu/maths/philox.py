"""The counter-based random generator Philox4x32-10 (Salmon et al., 2011)."""

import numpy as np

from fastad.kernels.cpu.vector import Vector

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_LOW = 2**32 - 1


def philox(key: Vector, counter: Vector) -> Vector:
    """The first two output words, for a counter whose last two words are zero."""
    # Each word is the low half of a 64-bit lane, where the widening multiplication wants it.
    # The high halves hold leftovers, which never reach a low half.
    key, counter = key.view(np.uint64), counter.view(np.uint64)
    key0, key1 = key, key >> 32
    word0, word1, word2, word3 = counter, counter >> 32, key.like(0), key.like(0)
    for _ in range(10):
        first, second = (word0 & _LOW) * _MULTIPLIERS[0], (word2 & _LOW) * _MULTIPLIERS[1]
        word0, word1 = (second >> 32) ^ word1 ^ key0, second
        word2, word3 = (first >> 32) ^ word3 ^ key1, first
        key0, key1 = key0 + _KEY_STEPS[0], key1 + _KEY_STEPS[1]
    return (word0 & _LOW | word1 << 32).view(np.int64)
