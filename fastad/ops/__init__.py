"""Torch's operations, composed from primitives.

A method whose first parameter is `input`, rather than `self`, is a function of `fastad` too. A
module's `__all__` lists its other public names. `make declarations` gathers both in `exports.py`.
"""
