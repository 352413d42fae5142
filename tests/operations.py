"""The table of operations. Each row is Python that means the same to torch and to fastad.

In a row, `t` is the library and `F` its `nn.functional`. The names in `INPUTS` are its arguments,
and its last expression is its result. To test a new operation, add a row, or a name to a family.
"""

import ast
import functools
import re

import numpy as np
import pytest
import torch

import fastad

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
TOLERANCE = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-11}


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


ANY_NUMBER = """
    abs neg sign relu square reciprocal exp expm1 sin cos atan sinh cosh tanh sigmoid erf
    floor ceil trunc round
"""
POSITIVE = "sqrt rsqrt log log1p log2 log10"
SMALL = "tan asin acos"
ARITHMETIC = "add sub mul div fmod remainder floor_divide"
BITWISE = "bitwise_and bitwise_or bitwise_xor"
COMPARISONS = "eq ne lt le gt ge"
SYMBOLS = "+ - * / // % & | ^"

# fmt: off
ROWS = [
    # Elementwise
    *each(ANY_NUMBER, "t.{}(x)", "x.clone().{}_()"),
    *each(POSITIVE, "t.{}(positive)", "positive.clone().{}_()"),
    *each(SMALL, "t.{}(small)", "small.clone().{}_()"),
    *each("isnan isinf isfinite", "t.{}(x / mask * keep)"),
    *each("logical_not bitwise_not", "t.{}(x)"),
    *each(f"{ARITHMETIC} {BITWISE}", "t.{}(x, v)", "x.clone().{}_(v)"),
    *each(f"{COMPARISONS} maximum minimum max min atan2", "t.{}(x, column)"),
    *each("logical_and logical_or logical_xor", "t.{}(x, keep)"),
    *each("add sub", "t.{}(x, y, alpha=3)", "x.clone().{}_(v, alpha=0.5)"),
    *each("floor trunc", "t.div(x, y, rounding_mode='{}')"),
    "t.pow(positive, small)", "positive.clone().pow_(2)",
    *each("0 1 2 3 5 -1 -2 0.5 -0.5 1.7", "positive ** {}"),
    "t.where(mask, x, v)", "t.where(keep, column, 2)", "t.where(mask, 0.5, x)", "x.where(mask, s)",
    "t.where(mask, 1, 2.5)", "t.masked_fill(x, keep, 1)", "x.clone().masked_fill_(mask, s)",
    "t.clamp(x, 0, 2)", "t.clip(x, max=0.5)", "t.clamp(x, small, positive)", "x.clamp(y, v)",
    "x.clone().clamp_(min=1)", "x.clone().clip_(max=1)",
    # Operators, with numbers and NumPy arrays on either side
    "-x", "+x", "abs(x)", "~x", "x * x + x",
    *each(f"{SYMBOLS} == != < <= > >=", "x {0} 2, 2 {0} x", "x {0} array, array {0} x"),
    *each("+ - * / // % ** <", "positive {0} 0.7, 0.7 {0} positive"),
    *each(SYMBOLS, "z = x.clone(); z {}= y; z"),
    "2 ** small", "array ** small", "positive ** array", "z = x.clone(); z **= 2; z",
    "x % 0.7", "x % -2", "x // -2", "x.clamp(-1, 1.5)", "x * True",
    "x * np.float64(0.3), np.float32(2) * x, np.int64(1) + x",
    # Reductions
    *each("sum mean prod amax amin var std any all", "t.{}(x)", "cube.{}(1, keepdim=True)"),
    *each("sum mean amax var logsumexp any", "t.{}(cube, (0, -1))", "s.{}(0)"),
    *each("sum prod any all logsumexp", "empty.{}(0)"),
    *each("max min argmax argmin", "t.{}(x)", "cube.{}(1)", "x.round().{}(-1, keepdim=True)"),
    *each("sum mean prod", "x.{}(dtype=t.float64)"),
    *each("softmax log_softmax", "t.{}(x, 0)", "F.{}(cube, dim=-1)", "x.{}(1, dtype=t.float64)"),
    "x.sum(axis=1, keepdims=True)", "x.var(1, unbiased=False)", "x.std(0, correction=0.5)",
    "x.max(dim=t.tensor(1)).values", "x.min(other=y)", "x.min(dim=0).indices",
    # Products
    "x @ matrix", "x @ v", "v @ matrix", "v @ v", "cube @ matrix.T", "x @ cube", "v @ cube",
    "t.matmul(cube[:, None], cube.mT)", "(empty * 1) @ (matrix * 1)",
    "(empty.T * 1) @ (empty * 1)", "x @ array",
    "array @ matrix", "t.mm(x, matrix)", "t.mv(x, v)", "t.dot(v, x[0])", "t.outer(v, x[1])",
    "t.bmm(cube, cube.mT)", "z = x.clone(); z @= matrix; z",
    # Views and joins
    "t.reshape(cube, (4, -1))", "x.T.reshape(6)", "cube.view(-1, 2)", "t.flatten(cube, 1)",
    "s.flatten()", "t.squeeze(column)", "column.squeeze(0)", "t.unsqueeze(x, -1)", "t.t(x)",
    "t.permute(cube, (2, 0, 1))", "t.transpose(cube, 0, -1)", "column.expand(4, -1, 3)",
    "t.broadcast_to(v, (2, 3))", "s.expand_as(x)", "x.view_as(y.T)", "x.T.reshape_as(y)",
    "x.T.contiguous()", "t.clone(x.T)", "t.detach(x) * x", "t.flip(cube, (0, 2))",
    "t.select(cube, 1, -1)", "t.narrow(cube, 2, 1, 2)", "t.unbind(x, 1)", "tuple(x)",
    "t.split(cube, 3, -1)", "x.split([1, 2], 1)", "t.chunk(matrix, 2)",
    "t.cat([x, y, empty])", "t.concat((x, column), 1)", "t.concatenate([v, v], axis=0)",
    "t.cat([x, mask])", "t.stack([x, y, x], -1)", "t.stack([s, v[0]])",
    # Indexing
    *each("1 -1,2 :,1: ...,::2 None,0,:,None 1:1 5: 0,1,2 () ... True False", "cube[{}]"),
    *each("i k :,j i,j :,j,i i,:,i 0,:,i k,j i,None,1 ...,picks [1,0,1] []", "cube[{}]"),
    *each("mask :,keep mask,1: 0,keep mask,[0,1,3] [True,False] np.array([1,0])", "cube[{}]"),
    "x[mask]", "s[None]", "s[...]", "x[np.int64(1)]", "x[0][1] * x[0, 1] + x[:, 1:].sum()",
    "s.index_select(0, t.tensor([0]))", "t.gather(x, 1, picks)",
    "t.gather(matrix, 0, picks)", "t.index_select(cube, 1, picks[0])",
    # Writes, and writes through views
    *written(
        "z[0] = v", "z[:, 1:] = column", "z[1, 2] = s", "z[..., ::2] = 1", "z[0] = y[None, 1]",
        "z[k] = v", "z[:, distinct] = y[:, :2]", "z[i] = 1", "z[[1, 0], distinct] = s",
        "z[mask] = 0", "z[mask] = s", "z[mask] = v", "z[:, keep] = column", "z[0] += v",
        "z[:, distinct] *= column", "z[mask] += v", "z[k] *= v", "z[k].mul_(v)", "z.copy_(v)",
        "z.fill_(-1)", "z.fill_(s)", "z[1].zero_()", "z.T[1:].mul_(column.T)", "z.add_(z)",
        "z.view(-1)[1::2].copy_(v)", "z[0] = z[1] + v", "z[None, :, 1].T.square_()",
        "z[0].mul_(v); z[:, 0].add_(s)", "F.relu(z, inplace=True)", "F.silu(z, inplace=True)",
        "F.leaky_relu(z, 0.2, inplace=True)",
    ),
    "z = x.clone(); row = z[0]; z.mul_(y); row", "z = t.zeros_like(x); z[1] = v * v; z",
    # Creation and conversion
    *each("zeros ones", "t.{}(2, 3)", "t.{}(size=[2], dtype=x.dtype)", "t.{}_like(x)",
          "x.new_{}(2)"),
    *each("empty rand randn", "t.{}(2, 3).shape", "t.{}_like(x.double()).fill_(1)"),
    "x.new_empty(2).zero_()", "t.randint(3, 4, (2,))", "t.full((2,), 1.5)", "t.full((), True)",
    "t.full((2,), s.detach())",
    "t.full_like(x, 1)", "x.new_full((2,), 1)", "x.new_tensor([0, 1])", "t.eye(2, 3)",
    "t.arange(4)", "t.arange(1, 0, -0.25)", "t.arange(end=3)", "t.linspace(-1, 2, 7)",
    "t.tensor([[1, 2.5]])", "t.tensor([True, 2])", "t.tensor(array)",
    "t.as_tensor(x, dtype=t.half)", "t.from_numpy(np.arange(3))", "t.Tensor([1, 2])",
    *each("double float half long int short char byte bool cpu", "positive.{}()"),
    "x.to(t.float32)", "x.to('cpu', t.float64, copy=True)", "mask.to(x)", "keep.type_as(x)",
    "t.numel(x), x.dim(), x.ndim, len(x), x.size(), x.size(-1), x.T.is_contiguous()",
    "t.is_tensor(x), t.is_tensor(1), t.is_floating_point(x), t.pi, t.e, t.inf, t.nan",
    # nn.functional
    *each("relu leaky_relu sigmoid tanh softplus logsigmoid silu gelu", "F.{}(x)"),
    "F.leaky_relu(x, negative_slope=0.3)", "F.softplus(x, beta=2, threshold=1)",
    "F.gelu(x, approximate='tanh')", "F.linear(x, y)", "F.linear(cube, matrix, v)",
    "F.linear(x, v)",
]
# fmt: on

FLOAT_ROWS = [row for row in ROWS if not re.search(r"bitwise|[&|^~]", row)]
ignore_torchs_advice = pytest.mark.filterwarnings(
    "ignore:.*degrees of freedom", "ignore:To copy construct"
)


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
