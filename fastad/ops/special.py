"""The special functions: error functions, the gamma function and their kin."""

__all__: list[str] = []
