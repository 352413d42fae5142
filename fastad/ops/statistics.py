"""Moments and normalisations."""

__all__: list[str] = []
