"""Gives SciPy's own modules and names wherever `fastad.scipy` has none."""

from fastad.common.aliases import otherwise_theirs as otherwise_scipys

__all__ = ["otherwise_scipys"]
