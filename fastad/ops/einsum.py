"""Contractions over named axes."""

__all__: list[str] = []
