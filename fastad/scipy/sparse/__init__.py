"""`scipy.sparse`, with matrices that multiply tensors, and whose values may be tensors."""

from fastad.common.aliases import otherwise_theirs
from fastad.scipy.sparse._making import coo_array, csc_array, csr_array, diags_array

__all__ = ["coo_array", "csc_array", "csr_array", "diags_array"]

otherwise_theirs(__name__)
