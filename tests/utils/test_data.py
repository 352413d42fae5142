"""Datasets, samplers and loaders give torch's batches."""

import collections
import multiprocessing
import os
import random

import numpy as np
import pytest
import torch

import fastad
from fastad.utils import data

Pair = collections.namedtuple("Pair", "first second")
X, Y = np.arange(20.0).reshape(10, 2), np.arange(10)
forking = pytest.mark.skipif(not hasattr(os, "fork"), reason="the datasets are local classes")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
FORK = {"num_workers": 2, "multiprocessing_context": "fork"}


def plain(value):
    if isinstance(value, fastad.Tensor | torch.Tensor):
        return value.numpy().dtype, value.tolist()
    if isinstance(value, dict):
        return type(value), {key: plain(each) for key, each in value.items()}
    return (type(value), [*map(plain, value)]) if isinstance(value, list | tuple) else value


def assert_as_in_torch(compute):
    assert plain(compute(fastad, data)) == plain(compute(torch, torch.utils.data))


def table(library, d):
    return d.TensorDataset(library.tensor(X), library.tensor(Y))


def doubled(library, d):
    class Doubled(d.TensorDataset):
        def __getitem__(self, index):
            return self.tensors[0][index] * 2

    return Doubled(library.tensor(X))


def stream(library, d):
    class Uneven(d.IterableDataset):
        def __iter__(self):
            info = d.get_worker_info()
            return iter(X if info is None else np.split(X, [3])[info.id])

    return Uneven()


DATASETS = {
    "table": table,
    "subclass": doubled,
    "subsets": lambda t, d: d.Subset(
        d.Subset(table(t, d), [9, -2, 4, 0, 1]), t.tensor([3, 1, 0, 2])
    ),
    "joined": lambda t, d: table(t, d) + d.Subset(table(t, d), range(2, 5)),
    "dicts": lambda t, d: [{"x": x, "rest": Pair(y, str(y))} for x, y in zip(X, Y, strict=True)],
    "stream": stream,
    "streams": lambda t, d: stream(t, d) + stream(t, d),
}


@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.parametrize(
    "options", [{"batch_size": 4}, {"batch_size": 3, "drop_last": True}, {"batch_size": None}]
)
def test_batches(dataset, options):
    assert_as_in_torch(lambda t, d: [*d.DataLoader(DATASETS[dataset](t, d), **options)])


@forking
@pytest.mark.parametrize("dataset", ["table", "stream"])
def test_workers_keep_torchs_order_also_after_an_unfinished_pass(dataset):
    def passes(library, d):
        loader = d.DataLoader(DATASETS[dataset](library, d), 2, persistent_workers=True, **FORK)
        return [next(iter(loader)), *loader, *loader]

    assert_as_in_torch(passes)


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": [3, 1, 1], "batch_size": 2},
        {"batch_sampler": [[0], [5, 2]]},
        {"collate_fn": len},
    ],
)
def test_samplers_and_collation_of_the_users_own(options):
    def batches(library, d):
        loader = d.DataLoader(table(library, d), **options)
        return len(loader), [*loader]

    assert_as_in_torch(batches)


@pytest.mark.parametrize(
    "batch",
    [
        [1, 2], [1.5, 2], [True, False], [1, 2.5], ["a", "b"], [np.float32(1), np.float32(2)],
        [np.float64(1), 2.0], [np.ones(2, np.uint8)] * 2, [np.ones(2, int), np.ones(2, np.float32)],
        [(1, [2.0]), (3, [4.0])], [Pair(1, "a")] * 2, [collections.OrderedDict(a=1)] * 2,
    ],
    ids=str,
)  # fmt: skip
def test_collation(batch):
    assert_as_in_torch(lambda t, d: (d.default_collate(batch), d.default_convert(batch[0])))


@pytest.mark.parametrize(
    "mistake",
    [
        "d.default_collate([None])", "d.default_collate([[1], [1, 2]])",
        "d.default_collate([X, Y])", "d.default_collate([np.array(['a'])])",
        "d.TensorDataset(t.ones(2), t.ones(3))", "d.ConcatDataset([X, X])[20]",
        "d.DataLoader(X, 0)", "d.DataLoader(X, shuffle=True, sampler=[0])",
        "d.DataLoader(X, 2, batch_sampler=[[0]])", "d.DataLoader(X, None, drop_last=True)",
        "d.DataLoader(X, num_workers=-1)", "d.DataLoader(X, persistent_workers=True)",
        "d.DataLoader([], shuffle=True)", "d.DataLoader(stream(t, d), shuffle=True)",
        "len(d.DataLoader(stream(t, d)))", "setattr(d.DataLoader(X), 'batch_size', 2)",
        "[*d.DataLoader(table(t, d), sampler=[10])]", "d.random_split(X, [3, 3])",
        "d.WeightedRandomSampler([[1.0]], 1)",
    ],
)  # fmt: skip
def test_mistakes_raise_torchs_kind_of_error(mistake):
    with pytest.raises(Exception) as expected:
        eval(mistake, globals(), {"t": torch, "d": torch.utils.data})
    with pytest.raises(expected.type):
        eval(mistake, globals(), {"t": fastad, "d": data})


@pytest.mark.parametrize("lengths", [[7, 3], [0.35, 0.35, 0.3]])
def test_a_random_split_has_torchs_lengths_and_every_sample_once(lengths):
    assert_as_in_torch(lambda t, d: [len(part) for part in d.random_split(Y, lengths)])
    assert sorted(each for part in data.random_split(Y, lengths) for each in part) == [*Y]


def test_shuffling_differs_between_passes_and_follows_the_seed():
    def passes():
        loader = data.DataLoader(Y, 10, True, generator=fastad.Generator().manual_seed(1))
        return [batch.tolist() for _ in range(2) for batch in loader]

    first, second = passes()
    assert passes() == [first, second]
    assert first != second
    assert sorted(first) == sorted(second) == [*Y]


def test_random_samplers_draw_as_often_as_they_should():
    fastad.manual_seed(0)
    assert np.bincount([*data.RandomSampler(range(3), num_samples=9)]).tolist() == [3, 3, 3]
    assert sorted(data.SubsetRandomSampler([8, 2, 5])) == [2, 5, 8]
    for sampler, expected in [
        (data.RandomSampler(range(2), True, 5000), [2500, 2500]),
        (data.WeightedRandomSampler([1, 0, 3], 4000), [1000, 0, 3000]),
    ]:
        np.testing.assert_allclose(np.bincount([*sampler]), expected, 0.1)


@forking
def test_each_worker_and_each_pass_has_its_own_draws_which_the_seed_repeats():
    def draws(_):
        return fastad.rand(1).item(), np.random.rand(), random.random()

    def passes():
        fastad.manual_seed(0)
        loader = data.DataLoader(range(2), collate_fn=draws, **FORK)
        return np.array([*loader, *loader])

    found = passes()
    assert len(np.unique(found)) == 12
    np.testing.assert_array_equal(passes(), found)


@forking
def test_a_workers_error_arrives_in_its_turn_and_its_death_is_reported():
    def collate(samples):
        return os._exit(3) if samples == [4] else {0: "a", 2: "c", 3: "d"}[samples[0]]

    before = set(multiprocessing.active_children())
    batches = iter(data.DataLoader(range(3), collate_fn=collate, **FORK))
    assert next(batches) == "a"
    with pytest.raises(KeyError, match="in DataLoader worker 1"):
        next(batches)
    assert [*batches] == ["c"]
    with pytest.raises(RuntimeError, match="exited unexpectedly, with code 3"):
        [*data.DataLoader([4], collate_fn=collate, **FORK)]
    assert set(multiprocessing.active_children()) <= before


def test_a_compiled_function_that_reads_a_loader_gets_every_batch():
    batches = iter(data.DataLoader(range(40)))
    step = fastad.compile(lambda: next(batches) * 2)
    with pytest.warns(fastad.ReplayWarning):
        assert [step().item() for _ in range(40)] == [*range(0, 80, 2)]


def test_a_compiled_function_notices_a_change_to_a_dataset():
    subset = data.Subset(table(fastad, data), [1])
    first = fastad.compile(lambda: subset[0][1] + 0)
    found = [first().item(), first().item()]
    subset.indices = [4]
    found.append(first().item())
    subset.dataset.tensors = (fastad.zeros(10),) * 2
    assert [*found, first().item()] == [1, 1, 4, 0]
