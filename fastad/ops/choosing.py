"""Choosing between values: `where`, `clamp` and their kin."""

__all__: list[str] = []
