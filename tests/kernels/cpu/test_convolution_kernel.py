"""The kernels of convolutions against torch, with every operand next to a page that faults."""

import numpy as np
import pytest
import torch
from fences import call, fenced
from kernel_checks import TARGETS, kernel_of

from fastad.graph.primitives.convolution import ROLES, Sliding, convolve, correlate, spread
from fastad.graph.statements import contiguous_strides
from fastad.graph.tasks import Routine
from fastad.kernels.cpu.emit import emit

# Groups, samples, channels and filters, and for each axis its size, taps, stride and dilation.
CASES = {
    "one channel": (1, 9, 1, 16, [(9, 3, 1, 1), (17, 3, 1, 1)]),
    "ragged tiles": (2, 2, 5, 37, [(6, 2, 1, 1), (19, 3, 1, 1)]),
    "pixels that no window sees": (1, 3, 3, 7, [(9, 2, 3, 1), (12, 3, 2, 2)]),
    "vectors along the pixels": (3, 2, 1, 1, [(5, 2, 1, 1), (23, 3, 1, 1)]),
    "one position": (1, 21, 4, 9, [(3, 3, 1, 1), (2, 2, 1, 1)]),
    "one of everything but samples": (1, 19, 1, 1, [(1, 1, 1, 1)]),
    "one tap": (1, 2, 6, 3, [(4, 1, 1, 1), (5, 1, 1, 1)]),
    "long patches": (1, 1, 181, 5, [(3, 2, 1, 1), (4, 3, 1, 1)]),
    "many filters": (1, 1, 2, 521, [(4, 2, 1, 1)]),
    "many positions": (1, 3, 2, 3, [(263, 3, 1, 1)]),
    "three axes": (1, 2, 2, 4, [(4, 2, 1, 2), (5, 2, 2, 1), (6, 3, 1, 1)]),
}


def with_torch(image, filters, responses, axes):
    """The derivatives of one trilinear form, which are the three products."""
    tensors = [torch.tensor(each, dtype=torch.float64) for each in (image, filters, responses)]
    x, w, y = (tensor.requires_grad_() for tensor in tensors)
    _, taps, strides, dilations = zip(*axes, strict=True)
    convolution, total = getattr(torch, f"conv{len(axes)}d"), 0
    for group in range(len(x)):
        weight = w[group].unflatten(0, (*taps, -1)).movedim((-1, -2), (0, 1))
        result = convolution(x[group].movedim(-1, 1), weight, None, strides, 0, dilations)
        total = total + (result.movedim(1, -1) * y[group]).sum()
    return [each.numpy() for each in torch.autograd.grad(total, tensors)]


def beside_fence(array, at_end):
    copy = fenced(array.shape, contiguous_strides(array.shape), array.dtype, at_end)
    copy[...] = array
    return copy


@pytest.mark.parametrize("primitive", [convolve, spread, correlate], ids=str)
@pytest.mark.parametrize(("number", "case"), list(enumerate(CASES.values())), ids=CASES)
@pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str)
def test_kernel_and_reference(primitive, number, case, dtype):
    groups, samples, channels, count, axes = case
    axes = tuple(Sliding(*axis) for axis in axes)
    target = list(TARGETS.values())[number % 3 if dtype == "f8" else 3]
    shapes = [
        (groups, samples, *(axis.size for axis in axes), channels),
        (groups, channels * int(np.prod([axis.taps for axis in axes])), count),
        (groups, samples, *(axis.positions for axis in axes), count),
    ]
    # Sums of small whole numbers are exact in any order.
    rng = np.random.default_rng(0)
    values = [rng.integers(-4, 5, shape).astype(dtype) for shape in shapes]
    roles = ROLES[primitive.name]
    expected = with_torch(*values, axes)[roles.index(0)]
    first, second = values[roles.index(1)], values[roles.index(2)]
    second = second.mT if primitive is spread else second
    np.testing.assert_array_equal(primitive.compute(first, second, axes), expected)

    task = Routine(primitive.name, axes, (expected.shape, first.shape, second.shape), (dtype,) * 3)
    kernel = kernel_of(emit(task, target), target)
    for at_end, parts in (False, 1), (True, 5):
        out = beside_fence(np.full(expected.shape, np.nan, dtype), at_end)
        call(kernel, out, beside_fence(first, at_end), beside_fence(second, at_end), parts=parts)
        np.testing.assert_array_equal(out, expected)
