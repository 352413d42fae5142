"""Recording functions on tapes, and replaying them for as long as that gives what Python would."""

from fastad.jit.compiled import trace

__all__ = ["trace"]
