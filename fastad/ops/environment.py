"""Dtypes, devices and sizes, as users name them."""

__all__: list[str] = []
