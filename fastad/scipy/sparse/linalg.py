"""`scipy.sparse.linalg`, with solvers that take tensors."""

from fastad.common.aliases import otherwise_theirs
from fastad.scipy.sparse._direct import spsolve
from fastad.scipy.sparse._iterative import cg

__all__ = ["cg", "spsolve"]

otherwise_theirs(__name__)
