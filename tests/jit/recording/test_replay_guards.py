"""Values that Python reads become guards."""

import math

import numpy as np
import pytest
from replay_checks import assert_close, tensor, vector

import fastad


def halved_until_small(x):
    while x.sum() > 1:
        x = x / 2
    return x


# A function, and inputs of which only the first and the last can share a tape.
READS = {
    "if": (lambda x: x * 2 if x[0] > 0 else x * 3, [[1, 2], [-1, 2], [5, 6]]),
    "while": (halved_until_small, [[1, 2], [4, 5], [2, 1.5]]),
    "int": (lambda x: x * int(x[0]), [[1.2, 2], [2.2, 2], [1.7, 3]]),
    "index": (lambda x: x * [3, 5][x.argmax()], [[1, 2], [2, 1], [3, 4]]),
    "item": (lambda x: x * x[0].item(), [[1, 2], [3, 2], [1, 5]]),
    "math": (lambda x: x * math.exp(x[0].tanh()), [[1, 2], [3, 2], [1, 5]]),
    "tolist": (lambda x: x * sum(x[:1].tolist()), [[1, 2], [3, 2], [1, 5]]),
    "numpy": (lambda x: x * np.cos(x[:1].numpy()), [[1, 2], [3, 2], [1, 5]]),
    "asarray": (lambda x: x * np.asarray(x[:1]), [[1, 2], [3, 2], [1, 5]]),
    "mask": (lambda x: x[x > 0] * 2, [[1, -2], [3, 2], [-1, 5]]),
    "signed zero": (lambda x: x + math.copysign(1, x[0]), [[0.0, 2], [-0.0, 2], [0.0, 5]]),
    "nan": (lambda x: x[1] + math.isnan(x[0]), [[math.nan, 2], [1, 2], [math.nan, 5]]),
    "unused": (lambda x: x * 2 if (x * 0).sum().isnan() else x, [[1, 2], [math.inf, 2], [3, 4]]),
}


@pytest.mark.parametrize("name", READS)
def test_another_tape_is_tried_or_recorded(name):
    function, inputs = READS[name]
    f = fastad.compile(function)
    for values in inputs + inputs:
        x = fastad.tensor(values, dtype=fastad.float64)
        assert_close(f(x), function(x))
    assert f.recordings == 2


def test_float_arguments_and_captured_tensors_are_guarded_too():
    limit = fastad.tensor(1.0)
    f = fastad.compile(lambda rate: "high" if rate > limit else "low")
    assert [f(2.0), f(0.5), f(3.0)] == ["high", "low", "high"]
    limit.fill_(5)
    assert (f(3.0), f.recordings) == ("low", 2)


def test_a_guard_on_a_rounded_value_passes_for_the_same_input():
    f, x = fastad.compile(lambda x: x.exp().sum().item()), vector(0, 1000)
    assert_close([f(x), f(x), f(x)], [np.exp(x).sum()] * 3)
    assert f.recordings == 1


@pytest.mark.parametrize("bad", [3, -4, 2**40])
def test_a_bad_index_raises_as_in_eager(bad):
    f, x = fastad.compile(lambda x, i: x[i]), vector()
    f(x, np.array([0, 1]))
    with pytest.raises(IndexError):
        f(x, np.array([0, bad]))
    assert_close(f(x, np.array([-1, 2])), x[[2, 2]])
    assert f.recordings == 1


def test_a_failed_check_that_the_function_catches_has_its_own_tape():
    @fastad.compile
    def f(x, i):
        try:
            return x[i]
        except IndexError:
            return x[:1] * 0

    for _ in range(2):
        assert_close([f(vector(), np.array([i])) for i in (5, 1)], [[0], [vector()[1]]])
    assert f.recordings == 2


def test_an_exception_ends_the_recording_cleanly():
    count = fastad.zeros(())

    @fastad.compile
    def f(x):
        count.add_(1)
        with fastad.no_grad():
            if x[0] < 0:
                raise ValueError("negative")
        return x * 2

    for _ in range(2):
        with pytest.raises(ValueError, match="negative"):
            f(-tensor())
        assert fastad.is_grad_enabled()
        assert_close(f(tensor()), 2 * vector())
    assert (count.item(), f.recordings) == (4, 1)


def test_a_write_through_numpy_is_not_lost():
    @fastad.compile
    def f(x):
        y = x * 1
        y.numpy()[0] = 7
        return y

    for _ in range(3):
        assert f(np.zeros(2)).tolist() == [7, 0]
