"""NumPy, with the calls that it never hands to a tensor. Any other name is NumPy's own."""

# ruff: noqa: F403
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy import *
else:
    from fastad.common import aliases as _aliases
    from fastad.common import pickles as _pickles
    from fastad.numpy._functions import FUNCTIONS as _FUNCTIONS
    from fastad.numpy._joining import c_, r_

    globals().update(_FUNCTIONS)
    __all__ = ["c_", "r_", *_FUNCTIONS]
    _pickles.publish(__name__)
    _aliases.otherwise_theirs(__name__)
del TYPE_CHECKING
