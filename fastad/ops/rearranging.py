"""Repeating, rolling and flipping."""

__all__: list[str] = []
