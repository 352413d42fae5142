"""Runs the rows of `table` in either library, and compares the results."""

import ast
import functools
import importlib
import pkgutil
import re

import numpy as np
import pytest
import table
import torch

import fastad

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
TOLERANCE = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-11}

AREAS = [
    importlib.import_module(f"table.{each.name}") for each in pkgutil.iter_modules(table.__path__)
]
ROWS = [row for area in AREAS for row in area.ROWS]
ELSEWHERE = [name for area in AREAS for name in getattr(area, "ELSEWHERE", "").split()]
INPUTS = dict(table.INPUTS)
for area in AREAS:
    assert not INPUTS.keys() & getattr(area, "INPUTS", {}), "an input is defined twice"
    INPUTS |= getattr(area, "INPUTS", {})
FLOAT_ROWS = [row for row in ROWS if not re.search(r"bitwise|[&|^~]", row)]
ignore_torchs_advice = pytest.mark.filterwarnings(
    "ignore:.*degrees of freedom",
    "ignore:To copy construct",
    "ignore:.*is deprecated",
    "ignore:index_reduce.*beta",
)


@functools.cache
def arguments_of(row):
    names = {node.id for node in ast.walk(ast.parse(row)) if isinstance(node, ast.Name)}
    return [name for name in INPUTS if name in names]


@functools.cache
def function_of(row, library):
    *statements, result = row.split("; ")
    source = f"def row({', '.join(arguments_of(row))}): " + "; ".join(
        [*statements, f"return {result}"]
    )
    scope = {"t": library, "F": library.nn.functional, "np": np}
    exec(source, scope)
    return scope["row"]


def inputs_of(row, library, dtype="float64", seed=0, requires_grad=False):
    rng, inputs = np.random.default_rng(seed), []
    for name in arguments_of(row):
        values = INPUTS[name](rng, dtype)
        if name == "array":
            inputs.append(values if library is fastad else torch.tensor(values))
        else:
            wanted = requires_grad and values.dtype.kind == "f"
            inputs.append(library.tensor(values, requires_grad=wanted))
    return inputs


def outcome(row, library, dtype, seed=0):
    """The result, or the error with which the library refuses this dtype."""
    try:
        return function_of(row, library)(*inputs_of(row, library, dtype, seed))
    except (RuntimeError, TypeError) as error:
        return error


def leaves(result):
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in leaves(part)]
    return [result]


def differentiable(result):
    return [leaf for leaf in leaves(result) if getattr(leaf, "requires_grad", False)]


def as_array(value):
    is_tensor = isinstance(value, fastad.Tensor | torch.Tensor)
    return value.detach().numpy() if is_tensor else np.asarray(value)


def assert_same(ours, theirs, computed_in="float64"):
    """Equal in structure, shape and dtype, and in value to the rounding of the dtypes involved."""
    pairs = list(zip(map(as_array, leaves(ours)), map(as_array, leaves(theirs)), strict=True))
    dtypes = [computed_in, *(expected.dtype.name for _, expected in pairs)]
    tolerance = max(TOLERANCE.get(dtype, 0) for dtype in dtypes)
    for actual, expected in pairs:
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)
