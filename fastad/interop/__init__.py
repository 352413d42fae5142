"""Working with NumPy, DLPack and safetensors. `__all__` is public in `fastad`."""

__all__: list[str] = []
