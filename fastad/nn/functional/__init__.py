"""Activations, losses and layers as functions, as in `torch.nn.functional`.

A function that one of the files below defines is public, unless it is private or a shared helper.
`make declarations` lists them all in the stub.
"""

import importlib as _importlib

from fastad.common import lazy

_FILES = """
    activations attention classification convolution dropping encoding losses normalisation padding
    pooling products resizing
"""
_HELPERS = "borders_for chosen_reduction is_class reduced stored with_borders with_floor"

_public = {
    name: value
    for module in (_importlib.import_module(f"{__name__}.{file}") for file in _FILES.split())
    for name, value in vars(module).items()
    if getattr(value, "__module__", None) == module.__name__
    if not name.startswith("_") and name not in _HELPERS.split()
}
globals().update(_public)
__all__ = sorted(_public)
lazy.answer_other_names(__name__)
