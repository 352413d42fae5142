"""Sorting, and the extreme elements."""

__all__: list[str] = []
