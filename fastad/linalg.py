"""Linear algebra, as in `torch.linalg`."""

__all__: list[str] = []
