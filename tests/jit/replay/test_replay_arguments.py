"""What may differ in the arguments of two calls, and what a tape keeps of them."""

import gc
import weakref

import numpy as np
import pytest
from replay_checks import assert_close, parameter, tensor, vector

import fastad


def test_new_values_are_replayed():
    f = fastad.compile(lambda a, t, *, rate: a * t + rate)
    for seed, rate in enumerate([1.0, -0.0, np.inf, np.nan]):
        assert_close(f(vector(seed), tensor(seed), rate=rate), vector(seed) ** 2 + rate)
    assert f.recordings == 1


def test_each_kind_of_argument_has_a_tape_of_its_own():
    def described(value):
        return repr(value) if not fastad.is_tensor(value) else (value.shape, value.requires_grad)

    kinds = [1, True, 2, "1", b"1", None, 0j, -0j, np.int64(1), (1,), (True,), [1], {"a": 1}]
    kinds += [{"b": 1}, {1: 1}, {True: 1}, slice(1), slice(True), tensor(), parameter()]
    kinds += [tensor(0, 4), tensor().float()]
    f = fastad.compile(described)
    for _ in range(2):
        assert list(map(f, kinds)) == list(map(described, kinds))
    assert f.recordings == len(kinds)


def test_keywords_in_another_order_are_not_mixed_up():
    f = fastad.compile(lambda a, b: a - b)
    for _ in range(2):
        assert (f(a=3.0, b=1.0), f(b=3.0, a=1.0), f(3.0, b=2.0)) == (2, -2, 1)
    assert f.recordings == 3


def test_grad_mode_and_a_missing_grad_each_have_a_tape():
    f, w = fastad.compile(lambda w: w * 2 if w.grad is None else w * w.grad), parameter()
    for _ in range(2):
        w.grad = None
        assert f(w).requires_grad
        with fastad.no_grad():
            assert not f(w).requires_grad
        w.grad = tensor(1)
        assert_close(f(w), vector() * vector(1))
    assert f.recordings == 3


def layouts():
    matrix = vector(0, (4, 6))
    read_only = matrix[:, :3].copy()
    read_only.flags.writeable = False
    unaligned = np.zeros(97, np.uint8)[1:].view(np.float64).reshape(4, 3)
    unaligned[:] = read_only
    views = [matrix[:, ::2], matrix[::-1, 2::-1], vector(1, (3, 4)).T]
    return [*views, read_only, unaligned, np.broadcast_to(vector(), (4, 3))]


@pytest.mark.parametrize("first", range(6))
def test_any_layout_is_replayed(first):
    f = fastad.compile(lambda a: a.reshape(-1)[1:] * a.sum(0)[1])
    for a in (layouts()[first], *layouts()):
        assert_close(f(a), a.reshape(-1)[1:] * a.sum(0)[1])
    assert f.recordings == 1


def test_foreign_byte_order_is_converted():
    f = fastad.compile(lambda a: a + 1)
    for seed, dtype in enumerate(["<f8", ">f8", ">f8", "<f8"]):
        assert_close(f(vector(seed).astype(dtype)), vector(seed) + 1)
    assert f.recordings == 2


@pytest.mark.parametrize("make", [vector, tensor])
def test_arguments_that_were_the_same_may_differ_later(make):
    f, a, b = fastad.compile(lambda a, b: a - 2 * b), make(0), make(1)
    assert_close([f(a, a), f(a, b), f(b, a), f(b, b)], [-a, a - 2 * b, b - 2 * a, -b])
    assert f.recordings <= 2


def test_an_argument_that_was_also_captured_may_differ_later():
    w, other = tensor(0), tensor(1)
    f = fastad.compile(lambda a: a - 2 * w)
    assert_close([f(w), f(other), f(w)], [-w, other - 2 * w, -w])
    assert f.recordings == 2


def test_python_can_tell_that_two_tensors_are_one():
    w, a, b = tensor(0), tensor(1), tensor(2)
    f = fastad.compile(lambda a, b: (a is b, a is w))
    for _ in range(2):
        assert [f(a, b), f(a, a), f(w, b)] == [(False, False), (True, False), (False, True)]
    assert f.recordings == 3


@pytest.mark.parametrize("key", [lambda t: t, lambda t: id(t)], ids=["tensor", "id"])
def test_a_tensor_argument_may_be_a_key(key):
    a, b, stranger = tensor(0), tensor(1), tensor(2)
    rates = {key(a): 2, key(b): 3}
    f = fastad.compile(lambda t: t * rates.get(key(t), 5))
    for _ in range(2):
        assert_close([f(stranger), f(a), f(b)], [5 * stranger, 2 * a, 3 * b])
    assert f.recordings == 3


def test_results_are_fresh():
    captured, x = tensor(1), vector()
    f = fastad.compile(lambda x: (x, x, x[1:], captured, fastad.ones(2), np.ones(2), [1]))
    for _ in range(3):
        *arrays, listed = f(x)
        assert_close(arrays, [vector(), vector(), vector()[1:], vector(1), np.ones(2), np.ones(2)])
        assert listed == [1]
        assert not np.shares_memory(arrays[0], arrays[1])
        listed.clear()
        for array in arrays:
            array[:] = 0
    assert f.recordings == 1


def test_a_large_result_is_not_reused_while_a_view_of_it_lives():
    f = fastad.compile(lambda x: x + 1)
    views = [f(np.full(20_000, float(i)))[:1] for i in range(4)]
    assert [view.item() for view in views] == [1, 2, 3, 4]


def test_keys_and_names_stay_text():
    text = "'\"{0}{}\n) or 1/0 #\\"
    table = {text: 2}
    f = fastad.compile(lambda tree, **named: {text: tree[text] * named[text] * table[text]})
    for _ in range(2):
        assert f({text: 3.0}, **{text: 5.0}) == {text: 30}
    assert f.recordings == 1


def test_an_argument_need_not_have_a_working_repr():
    class Options:
        def __repr__(self):
            raise NotImplementedError

    assert fastad.compile(lambda x, options: x + 1)(1.0, Options()) == 2


@pytest.mark.parametrize("kind", ["array", "tensor", "parameter", "transform", "backward"])
def test_a_tape_keeps_no_arguments_or_intermediate_values(kind, monkeypatch):
    references, exp = [], fastad.Tensor.exp
    monkeypatch.setattr(gc, "unwatched", references, raising=False)

    def remembered_exp(x):
        result = exp(x)
        gc.unwatched.append(weakref.ref(result._storage.array))
        return result

    def loss(x):
        return (x.exp() * x).sum()

    monkeypatch.setattr(fastad.Tensor, "exp", remembered_exp)
    functions = {"transform": fastad.grad(loss), "backward": lambda x: loss(x).backward()}
    f, array = fastad.compile(functions.get(kind, loss)), vector()
    references.append(weakref.ref(array))
    x = array if kind == "array" else fastad.from_numpy(array).requires_grad_(kind != "tensor")
    gc.disable()  # nothing may wait for the cycle collector
    try:
        result = f(x)
        if kind == "parameter":
            result.backward()
        del x, array, result
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()
    assert "1 tapes kept" in f.explain()
