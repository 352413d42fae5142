"""Diagonals as views, scatters at repeated positions, and mistakes in shapes and indices."""

import numpy as np
import pytest
import torch
from operations import assert_same, function_of, inputs_of

import fastad

LAYOUTS = {
    "plain": lambda a: a[0],
    "transposed": lambda a: a[0].T,
    "corner": lambda a: a[0, 1:4, 2:],
    "apart": lambda a: a[:, 1, ::2],
    "reversed": lambda a: a[1, ::-1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("captured", [False, True], ids=["argument", "captured"])
def test_a_write_to_a_diagonal_reaches_the_memory(layout, captured):
    memory = np.arange(60.0).reshape(3, 4, 5)
    expected, matrix = memory.copy(), fastad.from_numpy(LAYOUTS[layout](memory))
    line = matrix.diagonal(1)
    compiled = fastad.compile(
        lambda x: (line if captured else x.diagonal(1)).mul_(2).sum(), strict=True
    )
    for _ in range(3):
        part = LAYOUTS[layout](expected)
        part[np.eye(*part.shape, 1, dtype=bool)] *= 2
        assert compiled(fastad.zeros(1) if captured else matrix) == part.diagonal(1).sum()
        np.testing.assert_array_equal(memory, expected)
    assert compiled.recordings == 1


def test_a_diagonal_of_what_cannot_be_written_cannot_be_either():
    frozen = np.ones((3, 3))
    frozen.flags.writeable = False
    with pytest.raises(RuntimeError, match="read-only"):
        fastad.from_numpy(frozen).T.diagonal().add_(1)
    with pytest.raises(RuntimeError, match="single memory location"):
        fastad.ones(1).expand(3, 3).diagonal().add_(1)


@pytest.mark.parametrize(
    "row",
    [
        *("x.repeat(1, 1)", "x.roll(0)", "x.roll(3, 1)", "x.diag()", "x.tril(5)", "x.diff(0)"),
        *("x.repeat_interleave(1, 0)", "x[:1].cumsum(0)", "x[:1].prod(0)", "x[:1].sort(0).values"),
        "x.scatter(1, picks[:0], 1)",
    ],
)
def test_a_copy_is_a_copy_even_if_nothing_changes(row):
    x, *others = inputs_of(row, fastad)
    assert not np.shares_memory(function_of(row, fastad)(x, *others).numpy(), x.numpy())


def test_scatter_reads_only_the_corner_of_a_larger_source():
    source = fastad.tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], requires_grad=True)
    result = fastad.zeros(2, 2).scatter_add(1, fastad.tensor([[1, 1]]), source)
    result.square().sum().backward()
    assert result.tolist() == [[0, 3], [0, 0]]
    assert source.grad.tolist() == [[6, 6, 0], [0, 0, 0]]


def test_a_position_that_is_filled_twice_counts_once():
    value = fastad.tensor(2.0, requires_grad=True)
    fastad.zeros(3).index_fill(0, fastad.tensor([2, -1, 0]), value).sum().backward()
    assert value.grad == 2


@pytest.mark.parametrize(
    "row",
    [
        "v.scatter(0, distinct, 1.5)",
        "v.index_add(0, distinct, v[1:])",
        "v.index_put((distinct,), v[1:], accumulate=True)",
        "v.take_along_dim(distinct)",
    ],
)
def test_positions_are_live_and_checked_in_replay(row):
    compiled = fastad.compile(function_of(row, fastad), strict=True)
    (ours, _), (theirs, _) = inputs_of(row, fastad), inputs_of(row, torch)
    for positions in [0, 1], [2, 2]:
        expected = function_of(row, torch)(theirs, torch.tensor(positions))
        assert_same(compiled(ours, fastad.tensor(positions)), expected)
    assert compiled.recordings == 1
    with pytest.raises((RuntimeError, IndexError), match="index 3 is out of bounds"):
        compiled(ours, fastad.tensor([0, 3]))


MISTAKES = {
    "x.cumsum(2)": "cumsum: dimension out of range",
    "x.diff(-1)": "diff: .*non-negative",
    "s.diff()": "diff: .*0-dim",
    "x.topk(4)": "topk: .*out of range",
    "x.kthvalue(0)": "kthvalue: .*out of range",
    "empty.median(0)": "median: .*non-zero size",
    "x.quantile(0.5, interpolation='cubic')": "quantile: .*cubic",
    "t.searchsorted(x, matrix)": "searchsorted: .*last dimension",
    "t.searchsorted(v, x, side='left', right=True)": "searchsorted: side",
    "t.bucketize(v, x)": "bucketize: .*vector",
    "cube.movedim((0, 0), (1, 2))": "movedim: .*repeated",
    "x.unflatten(1, (2, 2))": "unflatten: .*invalid",
    "t.broadcast_shapes((2,), (3,))": "broadcast_shapes: .*do not broadcast",
    "x.tensor_split(0)": "tensor_split: .*positive",
    "x.repeat(2)": "repeat: .*fewer dimensions",
    "x.repeat(-1, 1)": "repeat: .*non-negative",
    "v.repeat_interleave(t.tensor([1, -1, 2]))": "repeat_interleave: .*negative",
    "v.repeat_interleave(distinct)": "repeat_interleave: .*broadcast",
    "v.repeat_interleave(keep * 2, output_size=5)": "repeat_interleave: output_size",
    "x.roll((1, 2), 0)": "roll: .*same length",
    "x.unfold(1, 4, 1)": "unfold: size",
    "t.meshgrid(x, v, indexing='ij')": "meshgrid: .*vectors",
    "x.diagonal(0, 1, -1)": "diagonal: .*identical",
    "v.diagonal()": "diagonal: dimension out of range",
    "cube.diag()": "diag: .*vector or a matrix",
    "cube.trace()": "trace: .*matrix",
    "v.tril()": "tril: .*2 dimensions",
    "cube.detach().fill_diagonal_(0)": "fill_diagonal_: .*one size",
    "x.scatter(1, picks - 3, 0)": "scatter: .*out of bounds",
    "x.scatter(1, picks, column)": "scatter: .*source",
    "x.scatter_add(1, picks, y.float())": "scatter_add: .*same dtype",
    "x.index_add(1, distinct, y)": "index_add: .*source of shape",
    "x.index_fill(1, distinct, v)": "index_fill: .*0-dim",
    "x.index_put((distinct + 2,), v)": "index: .*out of bounds",
    "x.take_along_dim(distinct, 1)": "take_along_dim: .*number of dimensions",
    "x.masked_select(y)": "masked_select: .*bool",
}


@pytest.mark.parametrize("row", MISTAKES)
def test_mistake(row):
    with pytest.raises((RuntimeError, IndexError)) as theirs:
        function_of(row, torch)(*inputs_of(row, torch))
    with pytest.raises(theirs.type, match=MISTAKES[row]):
        function_of(row, fastad)(*inputs_of(row, fastad))
