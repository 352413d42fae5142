"""DLPack capsules, as in `torch.utils.dlpack`."""

from fastad.interop.dlpack import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
