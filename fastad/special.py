"""Special functions, as in `torch.special`."""

__all__: list[str] = []
