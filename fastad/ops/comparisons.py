"""Comparisons, logic and tests of values."""

__all__: list[str] = []
