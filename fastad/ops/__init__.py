"""Torch's operations, composed from primitives. Each module's `__all__` is public in `fastad`."""
