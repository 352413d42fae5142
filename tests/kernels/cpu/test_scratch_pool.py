"""Products that run at once never pack into the same block, and always give theirs back."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastad
from fastad.graph.passes.memory import CACHE_LINE
from fastad.kernels.cpu import scratch_pool


@pytest.mark.parametrize("taken", [0, scratch_pool._BLOCKS - 2], ids=["all free", "two free"])
def test_threads_that_share_a_product_get_their_own_results(taken):
    f, rng = fastad.compile(lambda a, b: a @ b.T, strict=True), np.random.default_rng(0)
    pairs = rng.integers(-9, 9, (6, 2, 150, 200)).astype(float)
    f(*pairs[0])
    memory = scratch_pool.memory()
    locks, blocks = np.split(memory, [scratch_pool._LOCKS_BYTES])
    locks, starts = locks[::CACHE_LINE], blocks[:: scratch_pool.BLOCK_BYTES]
    starts = np.lib.stride_tricks.as_strided(starts, (len(locks), 64), (*starts.strides, 1))
    starts[:], locks[:taken] = 0, 1
    try:
        with ThreadPoolExecutor(6) as callers:
            found = list(callers.map(lambda i: f(*pairs[i % 6]), range(60)))
        assert not locks[taken:].any()
    finally:
        locks[:taken] = 0
    assert starts[taken:].any() and not starts[:taken].any()
    np.testing.assert_array_equal(found, [a @ b.T for a, b in pairs] * 10)
