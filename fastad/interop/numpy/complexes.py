"""Which of NumPy's functions take complex tensors. The others refuse them, or are left to NumPy."""

from operator import attrgetter
from typing import Any

import numpy as np

from fastad.core.complexes import is_complex
from fastad.core.tensor import Tensor
from fastad.graph.primitives import basic as p
from fastad.interop.numpy import linalg, making, numerics, polynomials, reductions, shapes  # noqa: F401
from fastad.interop.numpy.table import FUNCTIONS, implements, inexact

_TAKE_COMPLEX = """
    array asarray asanyarray ascontiguousarray astype copy copyto fill_diagonal put putmask
    put_along_axis zeros ones empty full eye identity zeros_like ones_like empty_like full_like
    real imag angle sinc isreal iscomplex nan_to_num isclose allclose array_equal
    sum prod mean average var std all any count_nonzero cumsum cumprod cumulative_sum
    cumulative_prod diff ediff1d trapezoid gradient linspace convolve correlate polyval vander
    polyadd polysub polyder interp round around nonzero flatnonzero argwhere
    nansum nanprod nanmean nanvar nanstd
    dot vdot inner outer kron tensordot cross einsum trace
    linalg.matmul linalg.outer linalg.vecdot linalg.tensordot linalg.cross linalg.multi_dot
    linalg.trace linalg.norm linalg.vector_norm linalg.matrix_norm linalg.solve linalg.inv
    linalg.det linalg.slogdet linalg.cholesky linalg.eigh linalg.eigvalsh linalg.svd linalg.svdvals
    linalg.pinv linalg.matrix_power linalg.matrix_transpose linalg.diagonal
    reshape ravel squeeze expand_dims transpose matrix_transpose swapaxes moveaxis rollaxis
    broadcast_to broadcast_arrays atleast_1d atleast_2d atleast_3d diagonal diag diagflat tril triu
    concatenate stack hstack vstack dstack column_stack block append insert delete resize split
    array_split vsplit hsplit dsplit unstack take take_along_axis repeat tile roll flip flipud
    fliplr rot90 pad where select choose compress extract meshgrid apply_along_axis
    lib.stride_tricks.sliding_window_view
"""


def _imag(val: Tensor) -> Tensor:
    return val.imag if is_complex(val) else val.new_zeros(val.shape)


@implements(np.angle)
def _angle(z: Tensor, deg: Any = False) -> Tensor:
    radians = p.atan2(_imag(z := inexact(z)), z.real)
    return radians.rad2deg() if deg else radians


implements(np.real, is_view=True)(lambda val: val.real)
implements(np.imag, is_view=True)(_imag)
implements(np.isreal)(lambda x: x.isreal())
implements(np.iscomplex)(lambda x: ~x.isreal())
for _function in attrgetter(*_TAKE_COMPLEX.split())(np):
    FUNCTIONS[_function] = FUNCTIONS[_function]._replace(takes_complex=True)
