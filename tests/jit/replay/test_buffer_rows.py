"""A write by a tensor index costs its rows, and not the table."""

import numpy as np
import pytest
from replay_checks import traced_peak

import fastad

SHAPE = 3000, 2, 6


def assign(index):
    def write(table, i, value):
        table[index(i)] = value if index(i) is i else value.flatten()[0]

    return write


def add_to_part(table, i, value):
    table[1:, :, ::2].index_add_(0, i, value[..., :3])


def twice(table, i, value):
    table[i] = value
    table[i[:1] + 1] += 1


WRITES = {
    "rows": assign(lambda i: i),
    "one row": assign(lambda i: i[0]),
    "two indices": assign(lambda i: (i, i % 2)),
    "part of each row": assign(lambda i: (i, 1, slice(2, 5))),
    "added to a part": add_to_part,
    "twice": twice,
    "index_copy_": lambda table, i, value: table.index_copy_(0, i, value),
    "index_add_": lambda table, i, value: table.index_add_(0, i, value),
    "index_fill_": lambda table, i, value: table.index_fill_(0, i, 2.0),
    "index_put_": lambda table, i, value: table.index_put_((i,), value, accumulate=True),
    "scatter_": lambda table, i, value: table.scatter_(0, i[:, None, None].expand(3, 2, 6), value),
}


def batch(seed):
    rng = np.random.default_rng(seed)
    i, j = (fastad.tensor(rng.integers(0, 4, count)) for count in (3, 5))
    return i, fastad.tensor(rng.normal(size=(3, *SHAPE[1:]))), j


def store_and_sample(write, table):
    def step(i, value, j):
        write(table, i, value)
        sample = table[j]
        if sample.isnan().any():
            raise ValueError("not a number")
        return sample, table[j, j % 2], table[j, 0, 1:], table[2].clone()

    return step


@pytest.mark.parametrize("name", WRITES)
def test_neither_python_nor_a_replay_copies_the_table(name):
    start = np.random.default_rng(0).normal(size=SHAPE)
    ours, theirs = fastad.tensor(start), fastad.tensor(start)
    eager = store_and_sample(WRITES[name], theirs)
    step = fastad.compile(store_and_sample(WRITES[name], ours))
    for seed in range(6):
        fastad.testing.assert_close(step(*batch(seed)), eager(*batch(seed)), rtol=0, atol=0)
        assert fastad.equal(ours, theirs) and not np.array_equal(ours.numpy(), start)
    assert step.recordings == 1
    assert step._tapes[0].executable.program.arena_bytes < start.nbytes / 10
    assert traced_peak(eager, *batch(0)) < start.nbytes / 10


def test_a_guard_that_fails_after_the_write_leaves_it_to_python():
    table = fastad.zeros(SHAPE, dtype=fastad.float64)
    step = fastad.compile(store_and_sample(WRITES["index_add_"], table))
    i, ones = fastad.tensor([0, 1, 1]), fastad.ones(3, 2, 6, dtype=fastad.float64)
    step(i, ones, i)
    ones[0] = np.nan
    with pytest.raises(ValueError, match="not a number"):
        step(i, ones, i)
    assert table[1].unique().tolist() == [4.0]


def test_rows_may_come_from_the_table_itself_and_have_gradients():
    x = fastad.arange(4.0, requires_grad=True)
    table = x * 1
    table[fastad.tensor([1, 2, 3])] = table[:3]
    assert table.tolist() == [0, 0, 1, 2]
    (table * fastad.tensor([1, 10, 100, 1000])).sum().backward()
    assert x.grad.tolist() == [11, 100, 1000, 0]
