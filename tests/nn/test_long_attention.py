"""Attention by blocks, against torch, and in linear memory."""

import numpy as np
import pytest
import torch
from layer_checks import assert_same, normal
from replay_checks import traced_peak

import fastad
from fastad.nn.functional import attention


def gradients(library, causal, q, k, v, mask=None):
    def loss(*given):
        attend = library.nn.functional.scaled_dot_product_attention
        return attend(*given[:3], given[3] if given[3:] else mask, is_causal=causal).sin().sum()

    given = (q, k, v, mask) if mask is not None and mask.is_floating_point() else (q, k, v)
    return library.func.grad_and_value(loss, tuple(range(len(given))))(*given)


@pytest.mark.parametrize(
    ("length", "keys", "causal", "mask"),
    [
        (19, 19, True, None),
        (16, 7, True, None),
        (9, 30, False, normal(9, 30)),
        (12, 12, False, normal(2, 1, 12) > -1),
    ],
)
def test_against_torch(length, keys, causal, mask, monkeypatch):
    monkeypatch.setattr(attention, "_MOST_SCORES", 10)
    monkeypatch.setattr(attention, "_BLOCK", 4)
    monkeypatch.setattr(attention, "_STRETCHES", 2)
    given = [normal(2, length, 3), normal(2, keys, 3, seed=1), normal(2, keys, 2, seed=2)]
    given += [] if mask is None else [mask]
    expected = gradients(torch, causal, *map(torch.tensor, given))
    compiled = fastad.compile(gradients)
    for function in gradients, compiled, compiled:
        assert_same(function(fastad, causal, *map(fastad.tensor, given)), expected)
    assert compiled.recordings == 1 and "unrolled" not in compiled.explain()


def test_a_gradient_drops_what_its_value_did():
    def total(v):
        zeros = v.new_zeros(600, 1)
        return attention.scaled_dot_product_attention(zeros, zeros, v, dropout_p=0.5).sum()

    both, v = fastad.value_and_grad(total), fastad.tensor(normal(600, 1))
    for function in both, fastad.compile(both):
        value, gradient = function(v)
        assert_same(value, (gradient * v).sum())


def test_memory_is_linear():
    x, scores = fastad.tensor(normal(4096, 4).astype(np.float32)), 4096 * 4096 * 4
    compiled = fastad.compile(lambda x: gradients(fastad, False, x, x, x))
    compiled(x)
    assert compiled._tapes[0].executable.program.arena_bytes < scores / 4
    assert traced_peak(gradients, fastad, False, x, x, x) < scores / 2
