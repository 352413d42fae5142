"""Every row of the table gives torch's values and derivatives, eagerly and replayed."""

import functools
import itertools
import operator
import re
import zlib

import numpy as np
import pytest
import torch
from operations import (
    DTYPES,
    ELSEWHERE,
    FLOAT_ROWS,
    ROWS,
    assert_same,
    differentiable,
    function_of,
    ignore_torchs_advice,
    inputs_of,
    leaves,
    outcome,
)

import fastad

pytestmark = ignore_torchs_advice
every_row = pytest.mark.parametrize("row", ROWS)

# What is public but is no operation on values, and so has tests of its own.
NOT_OPERATIONS = """
    GuardError ReplayError ReplayWarning Tape autograd func jit nn compile record value_and_grad
    grad backward grad_fn is_leaf requires_grad requires_grad_ no_grad enable_grad is_grad_enabled
    get_num_threads set_num_threads set_flush_denormal cuda distributions linalg optim special data
    set_grad_enabled inference_mode testing vmap detach_ register_hook retain_grad retains_grad
    save load from_dlpack utils backends astype copy
    manual_seed device item numpy tolist scan while_loop cond
"""


def test_every_public_operation_has_a_row():
    table = "\n".join(ROWS)
    dtypes = {name for name in fastad.__all__ if isinstance(getattr(fastad, name), fastad.dtype)}
    functions = set(fastad.__all__) - dtypes - {"dtype"}
    methods = {name for name in dir(fastad.Tensor) if not name.startswith("_")} - functions
    missing = [
        name
        for owner, names in (("t", functions), ("F", fastad.nn.functional.__all__), ("", methods))
        for name in names
        if name not in (*NOT_OPERATIONS.split(), *ELSEWHERE)
        and not re.search(rf"{owner}\.{name}\b", table)
    ]
    assert not missing


@functools.cache
def accepted_dtypes(row, seed=0):
    return [each for each in DTYPES if not isinstance(outcome(row, torch, each, seed), Exception)]


@every_row
def test_values_in_every_dtype(row):
    assert accepted_dtypes(row)
    for dtype in accepted_dtypes(row):
        ours = function_of(row, fastad)(*inputs_of(row, fastad, dtype))
        assert_same(ours, outcome(row, torch, dtype), dtype)


def replayed(function, row, dtype, requires_grad=False):
    """The result on the usual inputs, from a tape that was recorded on others."""
    compiled = fastad.compile(function, strict=True)
    compiled(*inputs_of(row, fastad, dtype, 1, requires_grad))
    result = compiled(*inputs_of(row, fastad, dtype, 0, requires_grad))
    assert compiled.recordings == 1
    return result


@every_row
def test_replayed_values(row):
    """In one dtype a row, to keep compile time down. float64 is replayed with the derivatives."""
    dtypes = [each for each in accepted_dtypes(row)[:-1] if each in accepted_dtypes(row, seed=1)]
    dtype = dtypes[zlib.crc32(row.encode()) % len(dtypes)]
    ours = replayed(function_of(row, fastad), row, dtype)
    assert_same(ours, outcome(row, torch, dtype), dtype)


def gradients(library, results, variables):
    """Of a sum of sines, which weighs each element differently and leaves a second derivative."""
    results = differentiable(results)
    found = [None] * len(variables)
    if results:
        total = sum(result.sin().sum() for result in results)
        found = library.autograd.grad(total, variables, create_graph=True, allow_unused=True)
    return [
        library.zeros_like(variable) if gradient is None else gradient
        for variable, gradient in zip(variables, found, strict=True)
    ]


def with_derivatives(row, library, order):
    function = function_of(row, library)

    def run(*inputs):
        orders = [function(*inputs)]
        for _ in range(order):
            orders.append(gradients(library, orders[-1], differentiable(inputs)))
        return [leaf.detach() if library.is_tensor(leaf) else leaf for leaf in leaves(orders)]

    return run


def expected_derivatives(row, order, dtype="float64"):
    """Only the value, for `x // y` and `2 % x`, which torch cannot differentiate."""
    try:
        return order, with_derivatives(row, torch, order)(*inputs_of(row, torch, dtype, 0, True))
    except RuntimeError as error:
        if "is not implemented" not in str(error):
            raise
        return expected_derivatives(row, 0, dtype)


every_float_row = pytest.mark.parametrize("row", FLOAT_ROWS)


@every_float_row
@pytest.mark.parametrize(("dtype", "order"), [("float64", 2), ("float32", 1)])
def test_derivatives(row, dtype, order):
    order, expected = expected_derivatives(row, order, dtype)
    ours = with_derivatives(row, fastad, order)(*inputs_of(row, fastad, dtype, 0, True))
    assert_same(ours, expected, dtype)


@every_float_row
def test_replayed_derivatives(row):
    order, expected = expected_derivatives(row, 2)
    assert_same(replayed(with_derivatives(row, fastad, order), row, "float64", True), expected)


@every_float_row
def test_the_same_results_require_grad(row):
    ours, theirs = (
        leaves(function_of(row, library)(*inputs_of(row, library, requires_grad=True)))
        for library in (fastad, torch)
    )
    assert [len(differentiable(each)) for each in ours] == [
        len(differentiable(each)) for each in theirs
    ]


def operands(library):
    """Each dtype with and without axes, and each kind of Python number."""
    arrays = [np.ones(shape, dtype) for dtype in DTYPES for shape in ((2,), ())]
    return [*map(library.tensor, arrays), True, 3, 2.5]


PROMOTING = {
    "add": lambda t, a, b: a + b,
    "divide": lambda t, a, b: a / b,
    "power": lambda t, a, b: a**b,
    "remainder": lambda t, a, b: a % b,
    "compare": lambda t, a, b: a < b,
    "maximum": lambda t, a, b: t.maximum(a, b),
    "atan2": lambda t, a, b: t.atan2(a, b),
    "where": lambda t, a, b: t.where(t.tensor([True, False]), a, b),
    "clamp": lambda t, a, b: t.clamp(a, b),
    "stack": lambda t, a, b: t.stack([a, b]),
    "in place": lambda t, a, b: operator.imul(a * True, b),
}


@pytest.mark.parametrize("name", PROMOTING)
def test_promotion(name):
    pairs = (itertools.product(operands(library), repeat=2) for library in (fastad, torch))
    for ours, theirs in zip(*pairs, strict=True):
        try:
            expected = PROMOTING[name](torch, *theirs)
        except (RuntimeError, TypeError):
            continue
        assert_same(PROMOTING[name](fastad, *ours), expected)


@pytest.mark.parametrize(
    "row",
    [
        *(
            "x * s",
            "s ** x.abs()",
            "x.int() / s",
            "x // s",
            "t.where(x > 0, s, 0)",
            "x.clamp(max=s)",
        ),
        *("x.add(x, alpha=s)", "x.masked_fill(x > 0, s)", "F.leaky_relu(x, s)", "x.fill_(s)"),
        *("x[0, 0] * s", "t.tensor(s) * x[0, 0]", "t.tensor([s, x[0, 0]])", "t.full(x.shape, s)"),
    ],
)
def test_a_float_argument_promotes_as_a_number(row):
    compiled = fastad.compile(function_of(row, fastad), strict=True)
    for number in (0.5, 1.25):
        ours, theirs = (inputs_of(row, library, "float32")[0] for library in (fastad, torch))
        assert_same(compiled(ours, number), function_of(row, torch)(theirs, number))
    assert compiled.recordings == 1


@pytest.mark.parametrize("source", DTYPES)
def test_replayed_casts(source):
    def casts(library, x):
        return [x.to(getattr(library, dtype)) for dtype in DTYPES]

    values = np.array([0, 1, 2.75, 100.5]).astype(source)
    compiled = fastad.compile(lambda x: casts(fastad, x), strict=True)
    compiled(fastad.tensor(values[::-1]))
    assert_same(compiled(fastad.tensor(values)), casts(torch, torch.tensor(values)))
    assert compiled.recordings == 1
