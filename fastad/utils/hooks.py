"""The handles of modules' hooks, as in `torch.utils.hooks`."""

from fastad.nn.modules.hooks import RemovableHandle

__all__ = ["RemovableHandle"]
