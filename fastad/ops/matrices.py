"""Solving, factorising and inverting matrices."""

__all__: list[str] = []
