"""`scipy.integrate`, with solvers of ODEs that take tensors and roll into one native loop."""

from fastad.scipy._aliases import otherwise_scipys
from fastad.scipy.integrate._ivp import odeint, solve_ivp

__all__ = ["odeint", "solve_ivp"]

otherwise_scipys(__name__)
