"""What the tests of the replay promise share."""

import tracemalloc

import numpy as np

import fastad
from fastad.core.trees import leaves
from fastad.jit.state.watch import Watch


def vector(seed=0, size=3):
    return np.random.default_rng(seed).uniform(0.5, 2.0, size)


def tensor(seed=0, size=3):
    return fastad.tensor(vector(seed, size))


def parameter(seed=0, size=3):
    return tensor(seed, size).requires_grad_()


def assert_close(found, expected):
    """For nests of arrays and of fastad's or torch's tensors."""
    for got, wanted in zip(leaves(found), leaves(expected), strict=True):
        if got is None or wanted is None:
            assert got is wanted
        else:
            np.testing.assert_allclose(_array(got), _array(wanted), rtol=1e-12, atol=1e-14)


def _array(value):
    return value.detach().numpy() if hasattr(value, "detach") else value


def traced_peak(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_follows(function, change, recordings, *others):
    """Replay gives what Python does, before and after a `change` that alters the result."""
    compiled, x = fastad.compile(function), tensor(7)
    before = function(x, *others).clone()
    for _ in range(2):
        assert_close(compiled(x, *others), before)
    assert compiled.recordings == 1
    change()
    after = function(x, *others)
    assert after.tolist() != before.tolist()
    for _ in range(2):
        assert_close(compiled(x, *others), after)
    assert compiled.recordings == recordings


def watched_files(monkeypatch):
    """A set that gathers the file of each function which a recording sees start."""
    files, entered = set(), Watch.entered

    def noted(watch, frame):
        files.add(frame.f_code.co_filename)
        entered(watch, frame)

    monkeypatch.setattr(Watch, "entered", noted)
    return files
