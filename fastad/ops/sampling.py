"""Draws from distributions other than the uniform and the normal."""

__all__: list[str] = []
