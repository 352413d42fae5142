"""Writing elements at positions that are themselves tensors."""

__all__: list[str] = []
