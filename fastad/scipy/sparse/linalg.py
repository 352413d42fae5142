"""`scipy.sparse.linalg`, with solvers that take tensors."""

from fastad.scipy._aliases import otherwise_scipys
from fastad.scipy.sparse._direct import spsolve
from fastad.scipy.sparse._iterative import cg

__all__ = ["cg", "spsolve"]

otherwise_scipys(__name__)
