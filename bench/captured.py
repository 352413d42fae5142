"""What a call pays for reaching its data by name rather than by argument: `python captured.py`."""

from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
from timing import medians

import fastad

SIZES = {"1 KB": 32, "64 KB": 2048, "256 KB": 8192, "3 MB": 100_000}  # of `x`, and its rows


@dataclass
class Problem:
    data: SimpleNamespace


def loss(w, x, y):
    return np.mean((x @ w - y) ** 2)


def calls(rows):
    rng = np.random.default_rng(0)
    w, x, y = rng.normal(size=4), rng.normal(size=(rows, 4)), rng.normal(size=rows)
    problem = Problem(SimpleNamespace(x=x, y=y))
    ways = {
        "arguments": (loss, x, y),
        "captured": (lambda w: loss(w, x, y),),
        "captured dataclass": (lambda w: loss(w, problem.data.x, problem.data.y),),
        "dataclass argument": (lambda w, given: loss(w, given.data.x, given.data.y), problem),
    }
    made = {
        way: partial(fastad.compile(fastad.value_and_grad(function)), w, *rest)
        for way, (function, *rest) in ways.items()
    }
    for call in made.values():
        for _ in range(200):
            np.testing.assert_allclose(call()[0], loss(w, x, y))
    return made


if __name__ == "__main__":
    fastad.set_num_threads(1)
    for size, rows in SIZES.items():
        times = medians(calls(rows))
        least = times.pop("arguments")
        extra = (f"{way} {(time - least) * 1e6:+.2f}" for way, time in times.items())
        print(f"{size:>6}: arguments {least * 1e6:.2f} us", *extra, sep=", ")
