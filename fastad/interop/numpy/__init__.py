"""NumPy's functions on tensors, with NumPy's meaning. Start with `dispatch`."""

# ruff: noqa: F401, I001  (the first of these attach the methods that the tables name)
from fastad.ops import choosing, comparisons, diagonals, einsum, indexing, lookup, operators
from fastad.ops import rearranging, scans
from fastad.interop.numpy import dispatch, linalg, numerics, plain, reductions, scalars, shapes
