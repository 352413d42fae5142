"""`scipy.integrate`, with solvers of ODEs that take tensors and roll into one native loop."""

from fastad.common.aliases import otherwise_theirs
from fastad.scipy.integrate._ivp import odeint, solve_ivp

__all__ = ["odeint", "solve_ivp"]

otherwise_theirs(__name__)
