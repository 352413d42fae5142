"""`scipy.optimize`, with finders of roots that take tensors and are differentiated implicitly."""

from fastad.common.aliases import otherwise_theirs
from fastad.scipy.optimize._brent import brentq
from fastad.scipy.optimize._dogleg import root
from fastad.scipy.optimize._fixed_point import fixed_point
from fastad.scipy.optimize._newton import newton

__all__ = ["brentq", "fixed_point", "newton", "root"]

otherwise_theirs(__name__)
