"""NumPy's functions on tensors, with NumPy's meaning. Start with `dispatch`."""

# ruff: noqa: F401, I001  (the first of these attach the methods that the tables name)
import fastad.ops.complexes
import fastad.ops.exports
import fastad.ops.operators
from fastad.ops import choosing, comparisons, diagonals, einsum, indexing, lookup, reading
from fastad.ops import rearranging, rebinding, scans
from fastad.interop.numpy import dispatch, linalg, numerics, polynomials, reductions, shapes
from fastad.interop.numpy import complexes
from fastad.interop.numpy import methods, operators
