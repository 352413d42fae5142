"""Recording functions on tapes, and replaying them for as long as that gives what Python would."""

from fastad.jit.compiled import trace
from fastad.naming import other_names

__all__ = ["trace"]
__getattr__ = other_names(__name__)
