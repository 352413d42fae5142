"""A captured array is read live if only tensors use it, and watched if NumPy does as well."""

import collections
import math
import types

import numpy as np
import pytest
import scipy.special
from replay_checks import assert_follows, tensor, vector

import fastad

HELPERS = """
def centred(x, z): return x * z - z.mean()
def product(x, z): return x * z
def layers(z):
    for each in (weight, weight):
        z = z * each
    return z.sum()
def first(): return y[0]
def getter(): return y
"""


def follows(body, recordings):
    y, A = vector(1), vector(2, 9).reshape(3, 3)
    names = {"np": np, "math": math, "special": scipy.special, "fastad": fastad}
    names |= {"sqrt": np.sqrt, "inv": np.linalg.inv, "weight": tensor(), "y": y, "A": A}
    names |= {"data": {"obs": y, "": y}, "pair": (y, A), "held": types.SimpleNamespace(counts=y)}
    names["record"] = collections.namedtuple("Record", "times")(y)
    lines = "".join(f"    {line}\n" for line in body.split("; "))
    default = "y" if "given" in body else None
    exec(f"{HELPERS}\ndef f(x, given={default}):\n{lines}", names)
    assert_follows(names["f"], lambda: (y.__iadd__(2), A.__imul__(A)), recordings)


@pytest.mark.parametrize(
    "term",
    [
        "special.gammaln(y).sum()",
        "sqrt(y).sum()",
        "inv(A).sum()",
        "math.prod(y)",
        "(-y).sum()",
        "(y / len(y)).sum()",
        "(y * np.pi).sum()",
        "y.ravel().sum()",
        "np.asarray(y).sum()",
        "A[0][1]",
        "(A.T @ A)[0, 0] * x.numel()",
        "sum(A[i, i] for i in range(3))",
        "sum(row.sum() for row in A)",
        "sum(x * row + row.sum() for row in A)",
        "sum([x * each for each in y])",
        "sum(list(x * row + row.sum() for row in A))",
        "sum(tuple(x * row + row.sum() for row in A.reshape(3, 3)))",
        "all(row.sum() > 9 for row in A) + 0",
        "data[''].mean()",
        "sum(a * b for a, b in zip(y, x))",
        "(y[np.arange(3) > 0] * x[0]).sum()",
        "data['obs'].mean()",
        "record.times.mean()",
        "held.counts.std()",
        "given.mean()",
        "first()",
        "(y if len(x) else x).sum()",
        "np.nanmedian(np.stack([y, y]))",
    ],
)
def test_an_array_is_watched_if_numpy_computes_with_it_too(term):
    follows(f"return A @ (x * y) + {term}", 2)


@pytest.mark.parametrize(
    "body",
    [
        "return centred(x, y)",
        "z = y; return x * z + z.mean()",
        "z, _ = pair; return x * z + z.mean()",
        "a, b, c = y; return x * y + a",
        "start, rest = y[0], y[1:]; return x[1:] * rest + start",
        "t, _, noise = A.T; return x * t + np.log(noise).sum()",
        "v = np.ones(3); c = np.dot(y, v); return x * y + c",
        "T = y; return x * T + special.gammaln(T)[0]",
        "s = x * y; for i in range(2): s = s + y[i + 1] * x; return s",
        "return fastad.tensor(np.histogram(x, weights=y)[0])",
    ],
)
def test_it_is_watched_under_other_names(body):
    follows(body, 2)


@pytest.mark.parametrize(
    "body",
    [
        "return product(x, y)",
        "return layers(y) * x",
        "return x * getter()",
        "return x * given / len(y) * y.shape[0] + np.zeros_like(y).sum()",
        "return x * data['obs'] + record.times * x - held.counts",
        "z, B = y, A; return B @ (x * z)",
        "z, B = pair; return B.T @ (x * z)",
        "t, obs, _ = A.T; return x * t - obs",
        "for row in A: x = x * row; return x",
        "for i in range(3): x = x * A[i] + A[:, i]; return x",
        "return x * y.reshape(-1, 1) + np.asarray(y)[None] + np.transpose(A)",
        "return x if y is None else x * y",
        "return x * (y if len(x) else y[:1])",
        "if x.sum() < 0: return A.T @ x.exp(); return A @ x",
        "return fastad.nn.functional.mse_loss(x, target=y)",
        "return fastad.cat([x, y]) * fastad.from_numpy(A).sum()",
        "out = x * 2; out[1:] = y[1:]; out += y; return out",
        "return sum([x * y * i for i in range(3)])",
        "return sum([x * row for row in A]) + sum(x + row for row in A.T)",
        "return sum(list(x * row for row in A)) + sum(tuple(x + row for row in A.reshape(3, 3)))",
    ],
)
def test_an_array_that_only_tensors_use_stays_live(body):
    follows(body, 1)


def test_a_mask_is_watched():
    data = np.ma.array(vector(), mask=[0, 0, 0])
    data.fill_value = 0
    assert_follows(lambda x: x * data.filled(), lambda: data.__setitem__(0, np.ma.masked), 2)


def test_the_arrays_in_a_ragged_array_are_watched():
    groups = np.array([vector(), vector(size=2)], object)
    assert_follows(lambda x: x * np.log(groups[0]), lambda: groups[0].fill(3), 2)
