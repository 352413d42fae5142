"""Mistakes raise the kind of error that torch does, and say which operation failed and why."""

import contextlib
import re

import pytest
import torch
from operations import (
    DTYPES,
    FLOAT_ROWS,
    ROWS,
    as_array,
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

# Rows as in the table of operations, with floats that require grad, and what the message says.
MISTAKES = {
    # Shapes
    "x + matrix": r"add: shapes \(2, 3\) and \(3, 4\) do not broadcast",
    "x < matrix": "lt: .*broadcast",
    "x % matrix": "remainder: .*broadcast",
    "t.where(mask, x, matrix)": "where: .*broadcast",
    "x.clamp(matrix)": "clamp: .*broadcast",
    "x.masked_fill(mask.T, 0)": "masked_fill: .*broadcast",
    "x.masked_fill(mask, v)": "masked_fill: .*0-dim",
    "x @ y": "matmul: .*inner sizes",
    "s @ v": "matmul: .*at least 1",
    "cube @ t.ones(3, 4, 1).double()": "matmul: .*broadcast",
    "t.mm(x, v)": "mm: .*2 and 2",
    "t.dot(v, matrix[0])": "dot: .*inner sizes",
    "t.bmm(cube, cube.mT[:1])": "bmm: .*batch",
    "t.outer(x, v)": "outer: .*vectors",
    "F.linear(x, matrix)": "linear: .*inner sizes",
    "F.linear(x, y, v)": "linear: .*broadcast",
    "F.linear(x, y, column[:, 0].float())": "linear: .*dtype",
    "x.reshape(4, 2)": "reshape: .*invalid for input of size 6",
    "x.reshape(-1, -1)": "reshape: only one",
    "empty.reshape(0, -1)": "reshape: .*invalid",
    "x.T.view(6)": "view: .*strides",
    "x.expand(2, 4)": "expand: .*broadcast",
    "x.expand(3)": "expand: .*broadcast",
    "t.cat([x, matrix])": "cat: sizes must match",
    "t.cat([s, s])": "cat: .*zero-dimensional",
    "t.cat([])": "cat: .*non-empty",
    "t.stack([x, v])": "stack: .*equal size",
    "x.split([1, 1], 1)": "split: .*add up",
    "x.chunk(0)": "chunk: .*positive",
    "x.narrow(1, 2, 2)": "narrow: .*exceeds",
    "cube.t()": "t: .*at most 2",
    "v.mT": "mT: .*matrix",
    "v.clone().add_(x)": "add_: .*broadcast shape",
    "x.clone().copy_(matrix)": "copy_: .*broadcast",
    "x.clone().fill_(v)": "fill_: .*0-dim",
    "z = x.clone(); z[0] = column; z": "setitem: .*broadcast",
    "z = x.clone(); z[mask] = column[:, 0]; z": "setitem: .*broadcast",
    "empty.max()": "max: .*empty",
    "empty.amin(0)": "amin: .*non-zero size",
    "empty.argmax()": "argmax: .*non-zero size",
    "x.item()": "item: .*6 elements",
    "bool(x)": "bool: .*ambiguous",
    "int(x)": "int: .*6 elements",
    "len(s)": "len.* 0-d",
    "t.zeros(-1)": "zeros: .*non-negative",
    "t.tensor([[1], [2, 3]])": "tensor: .*does not form",
    "t.arange(0, 1, -1)": "arange: .*steps of -1",
    # Axes and indices
    **{
        f"x.{name}(3)": f"{name}: dimension out of range .* got 3"
        for name in ("sum", "mean", "var", "max", "argmin", "softmax", "unsqueeze", "flip", "size")
    },
    "x.sum((0, -2))": "sum: .*multiple times",
    "x.sum(0.5)": "sum: .*integer",
    "x.sum(True)": "sum: .*integer",
    "x.permute(0, 0)": "permute: .*once",
    "x.transpose(0, 2)": "transpose: .*out of range",
    "t.cat([x, y], 2)": "cat: .*out of range",
    "x[2]": "index: index 2 is out of bounds for dimension 0 with size 2",
    "x[:, [0, -4]]": "index: index -4 is out of bounds for dimension 1",
    "x[k + 9]": "index: .*out of bounds",
    "x[0, 0, 0]": "index: too many",
    "x[::-1]": "index: .*step",
    "x[::0]": "step cannot be zero",
    "x[0.5]": "index: only integers",
    "x[v]": "index: .*integer or bool",
    "x[keep]": "index: .*mask",
    "x[[0, 1], [0, 1, 2]]": "index: .*broadcast",
    "z = x.clone(); z[[2]] = 0; z": "index: .*out of bounds",
    "x.select(1, 3)": "select: .*out of bounds",
    "x.gather(1, picks + 3)": "gather: .*out of bounds",
    "x.gather(1, i)": "gather: .*dimensions",
    "x.index_select(0, distinct + 2)": "index_select: .*out of bounds",
    # Dtypes and values
    "x @ matrix.float()": "matmul: .*same dtype",
    "picks.mean()": "mean: .*floating point",
    "F.gelu(picks)": "gelu: .*floating point",
    "x & y": "and: .*float64",
    "~x": "invert.*integer and bool",
    "1 - mask": "sub: .*bool",
    "picks.add_(0.5)": "add_: .*can't be cast",
    "picks.add(picks, alpha=0.5)": "add: alpha",
    "picks // 0": "div: ZeroDivisionError",
    "picks % (picks * 0)": "remainder: ZeroDivisionError",
    "picks ** -1": "pow: .*negative",
    "picks.char().clamp(max=200)": "clamp: .*overflow",
    "picks.char().fill_(200)": "fill_: .*overflow",
    "t.where(mask, mask.char(), 200)": "where: .*overflow",
    "t.tensor([300], dtype=t.uint8)": "tensor: .*overflow",
    "t.where(x, x, y)": "where: .*boolean",
    "x.masked_fill(y, 0)": "masked_fill: .*boolean",
    "x.gather(0, y)": "gather: .*int64",
    "t.from_numpy(np.array(['a']))": "from_numpy: dtype .* not supported",
    "t.zeros(2, dtype='text')": "zeros: dtype text",
    "t.rand(2, dtype=t.int64)": "rand: .*floating point",
    "t.randint(3, 3, (1,))": "randint: .*low < high",
    "t.randint(5, (1,), dtype=t.bool)": "randint: .*fit",
    "t.exp([1.0])": "exp: .*not list",
    "x + 'a'": "unsupported operand",
    "x.clamp()": "clamp: .*'min' or 'max'",
    "x.div(y, rounding_mode='up')": "div: rounding_mode",
    "t.max(x, y, keepdim=True)": "max: keepdim",
    "x.sum(dims=0)": "sum.*dims",
    # Autograd
    "x.backward()": "backward: .*scalar outputs",
    "x.sum().detach().backward()": "backward: .*does not require grad",
    "(x * 2).backward(v)": "backward: mismatch in shape",
    "z = x.sin().sum(); z.backward(); z.backward()": "backward: .*second time.* sin",
    "z = (x * 2).sum(); z.backward(); z.backward()": "backward: .*second time.* mul",
    "z = x.exp(); z += 1; z.sum().backward()": "backward: .* exp saved.*inplace",
    "z = x * 1; w = z.sin(); z[0, 0] = 1; w.sum().backward()": "backward: .* sin saved.*inplace",
    "z = x * y; y.detach().T.zero_(); z.sum().backward()": "backward: .* mul saved.*inplace",
    "x.add_(1)": "add_: a leaf",
    "x[0].zero_()": "zero_: a view of a leaf",
    "x[mask] = 0; x": "setitem: .*leaf",
    "v.clone().expand(2, 3).add_(1)": "add_: .*single memory location",
    "t.autograd.grad(x.sum(), [x, y])": "grad: input 1 .*not have been used",
    "t.autograd.grad(x.sum(), y.detach())": "grad: input 0 does not require grad",
    "picks.requires_grad_()": "requires_grad: only floating",
    "(x * 2).requires_grad_(False)": "requires_grad .*leaf",
    "x.grad = v; x": "grad must have .*shape",
    "x.numpy()": "numpy: .*requires grad",
}


@pytest.mark.parametrize("row", MISTAKES)
def test_mistake(row):
    with pytest.raises((RuntimeError, IndexError, TypeError, ValueError)) as theirs:
        function_of(row, torch)(*inputs_of(row, torch, requires_grad=True))
    with pytest.raises(theirs.type, match=MISTAKES[row]):
        function_of(row, fastad)(*inputs_of(row, fastad, requires_grad=True))


FLOAT16, BOOL, INTEGERS = ["float16"], DTYPES[:1], DTYPES[1:6]

# The dtypes for which torch merely lacks a kernel, and where fastad gives the right answer.
MORE_LENIENT = {
    r"special\.(log_ndtr|ndtri|erfcx|zeta)": FLOAT16,
    r"logaddexp|interpolate|gammainc": BOOL + INTEGERS,
    r"l1_loss.*weight|poisson_nll_loss.*full|'reflect'|'replicate'|tensordot": BOOL,
    r"conv.*dilation|conv_transpose|F\.unfold|_pool|vecdot": INTEGERS,
    r"pdist|vander": FLOAT16,
    r"t\.gradient": [*BOOL, "uint8"],
    r"vander|index_reduce": BOOL,
}


def in_widest_dtype(row, dtype):
    """Torch's result on the same values, widened to a dtype that it takes."""
    for wide in ["float64"] if dtype == "float16" else ["int64", "float64"]:
        inputs = [
            each.to(getattr(torch, wide)) if each.dtype == getattr(torch, dtype) else each
            for each in inputs_of(row, torch, dtype)
        ]
        with contextlib.suppress(RuntimeError):
            return function_of(row, torch)(*inputs)


@pytest.mark.parametrize("row", ROWS)
def test_dtypes_that_torch_refuses_are_refused_or_right(row):
    also_takes_bool = re.search(r"argm|clamp|^\+", row)
    for dtype in DTYPES[1:] if also_takes_bool else DTYPES:
        ours, theirs = outcome(row, fastad, dtype), outcome(row, torch, dtype)
        if isinstance(theirs, Exception) and not isinstance(ours, Exception):
            assert any(re.search(key, row) and dtype in MORE_LENIENT[key] for key in MORE_LENIENT)
            for own, wide in zip(leaves(ours), leaves(in_widest_dtype(row, dtype)), strict=True):
                assert_same(own, as_array(wide).astype(as_array(own).dtype))
        else:
            for kind in (RuntimeError, TypeError):
                assert isinstance(ours, kind) == isinstance(theirs, kind), dtype


def spoil_inputs(inputs, results):
    for each in inputs:
        if hasattr(each, "detach"):
            each.detach().zero_()


def spoil_results(inputs, results):
    for each in results:
        each.add_(1)


def differentiate_early(inputs, results):
    sum(result.sum() for result in results).backward()


def gradients_after(disturb, row, library):
    """Or None if the library raises."""
    variables = inputs_of(row, library, requires_grad=True)
    inputs = [each.clone() if library.is_tensor(each) else each for each in variables]
    results = differentiable(function_of(row, library)(*inputs))
    try:
        disturb(inputs, results)
        total = sum(result.sum() for result in results)
        found = library.autograd.grad(total, differentiable(variables), allow_unused=True)
    except RuntimeError:
        return None
    return [0 if gradient is None else gradient for gradient in found]


# Where fastad needs a saved value that torch happens to have copied, or does without.
STRICTER = {
    spoil_inputs: r"cube\[:, None\], cube.mT|attention\(cube, matrix\[None\]|kron",
    spoil_results: r"unfold|strided",  # torch writes to overlapping windows, in no set order
    differentiate_early: r"mean|alpha|%|cube\[k\]|tri[lu]|unfold|strided|interpolate|t\.gradient|"
    r"(select|diagonal)_scatter|\bz.*expand",
}


@pytest.mark.parametrize("disturb", [spoil_inputs, spoil_results, differentiate_early])
def test_a_disturbed_graph_is_right_or_raises_where_torch_does(disturb):
    for row in FLOAT_ROWS:
        if differentiable(function_of(row, fastad)(*inputs_of(row, fastad, requires_grad=True))):
            if (ours := gradients_after(disturb, row, fastad)) is not None:
                assert_same(ours, gradients_after(lambda *_: None, row, fastad))
            elif not re.search(STRICTER.get(disturb, "$^"), row):
                assert gradients_after(disturb, row, torch) is None, row
