"""The checks that both back ends make of the arrays that a program would write to."""

from itertools import product

import numpy as np
import pytest

from fastad.kernels.executable import can_be_written, overlap

OWNER, OTHER = np.zeros(8), np.zeros(8)
ARRAYS = [
    *(OWNER, OWNER[:4], OWNER[4:], OWNER[::-2], OWNER[3:3], OTHER, OTHER[1::2]),
    np.asarray(memoryview(OWNER))[6:],  # which does not name its owner
]


@pytest.mark.parametrize("written", list(product([False, True], repeat=3)), ids=str)
def test_overlap_agrees_with_numpy(written):
    for arrays in product(ARRAYS, repeat=3):
        pairs = [(i, j) for i in range(3) for j in range(3) if written[i] and i != j]
        expected = any(np.may_share_memory(arrays[i], arrays[j]) for i, j in pairs)
        assert overlap(arrays, written) == expected


def test_an_array_can_be_written_unless_it_is_read_only_or_repeats_an_element():
    assert can_be_written(OWNER) and can_be_written(OWNER[::2][None])
    assert not can_be_written(np.frombuffer(bytes(8)))
    assert not can_be_written(np.lib.stride_tricks.as_strided(OWNER, (2, 4), (0, 8)))
