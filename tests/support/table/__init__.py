"""The table of operations. Each row is Python that means the same to torch and to fastad.

In a row, `t` is the library and `F` its `nn.functional`. The names in `INPUTS` are its arguments,
and its last expression is its result. Each module here has `ROWS`, and may have more `INPUTS` and
`ELSEWHERE`: the public names that no row can test, and that have tests of their own.
"""

import numpy as np


def numbers(shape, low=-3.0, high=3.0):
    """An input of the dtype under test. Integers come from a wider range, and are never zero."""

    def draw(rng, dtype):
        values = rng.uniform(low, high, shape)
        if dtype == "bool":
            return np.asarray(values > (low + high) / 2)
        if not dtype.startswith("float"):
            values = (np.sign(values) + 2 * values).astype("int64")
        return np.asarray(values).astype(dtype)

    return draw


def positions(shape, low, high):
    return lambda rng, dtype: np.asarray(rng.integers(low, high, shape))


def mask(shape, count):
    """The count is fixed, since it decides shapes."""
    return lambda rng, dtype: (rng.permutation(np.prod(shape)) < count).reshape(shape)


INPUTS = {
    "x": numbers((2, 3)),
    "y": numbers((2, 3)),
    "v": numbers((3,)),
    "s": numbers(()),
    "column": numbers((2, 1)),
    "matrix": numbers((3, 4)),
    "cube": numbers((2, 3, 4)),
    "empty": numbers((0, 3)),
    "positive": numbers((2, 3), 0.5, 3.0),
    "small": numbers((2, 3), -0.9, 0.9),
    "array": numbers((3,), 0.5, 3.0),  # fastad gets this one as a NumPy array
    "i": positions((4,), -2, 2),
    "j": positions((3, 1), -3, 3),
    "k": positions((), -2, 2),
    "picks": positions((2, 2), 0, 3),
    "distinct": lambda rng, dtype: rng.permutation(3)[:2],
    "mask": mask((2, 3), 3),
    "keep": mask((3,), 2),
}


def each(names, *templates):
    return [template.format(name) for name in names.split() for template in templates]


def written(*statements):
    """Each statement writes to `z`, a copy of `x`."""
    return [f"z = x.clone(); {statement}; z" for statement in statements]
