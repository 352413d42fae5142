"""Optimisers and their schedules, as in `torch.optim`."""

__all__: list[str] = []
