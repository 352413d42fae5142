"""Where pickle finds fastad's names: new pickles use public ones, and released ones still load."""

import sys
from types import FunctionType, ModuleType
from typing import Any

from fastad.common.lazy import answer_other_names, imported

_published: set[str] = set()

# What released pickles name that is no longer there: by its old module, each with its new place.
_REMAKERS = "fastad.interop.old_pickles"
_MOVED = {
    "dtypes": {
        "fastad.common.dtypes": "DType public_dtype",
        "fastad.common.symbols": "Symbol",
        "fastad": "Size device",
    },
    "autograd.checking": {"fastad.autograd": "GradcheckError gradcheck gradgradcheck"},
    "jit.boundary": {_REMAKERS: "_found_or_blank"},
    "jit.compiled": {
        "fastad.jit.proxy": "CompiledObject",
        "fastad.jit.decorators": "compile trace",
    },
    "jit.native": {_REMAKERS: "_remade"},
    "jit.profile": {"fastad.jit.inspect.profile": "Profile Row"},
    "jit.tapes": {"fastad": "Tape record"},
    "ops.decompositions": {"fastad.ops.spectral": "*"},
    "ops.elementwise": {"fastad": "*"},
    "ops.reading": {_REMAKERS: "_unpickle"},
    "ops.reductions": {"fastad": "*"},
    "ops.views": {"fastad": "*"},
}


def publish(module: str) -> None:
    """Make a public module, or one inside it, the home of each function and class that it lists.

    Pickles then name that, so the code is free to move. And cloudpickle would send a generated
    function by value, since the module that made it does not have it.
    """
    _published.add(module)
    names = vars(sys.modules[module])
    publish_names(module, {name: names[name] for name in names.get("__all__", ()) if name in names})


def publish_names(module: str, listed: dict[str, Any]) -> None:
    """As `publish`, for names that the module will only import on first use."""
    # Of several names for one thing, its own comes first.
    for name in sorted(listed, key=lambda name: getattr(listed[name], "__name__", "") != name):
        rehome(listed[name], module, name)
    for kind in listed.values():
        for name, member in vars(kind).items() if isinstance(kind, type) else ():
            if name == "__new__" or not name.startswith("_"):
                function = getattr(member, "__func__", member)
                rehome(function, kind.__module__, f"{kind.__qualname__}.{name}")
    for inner in listed.values():
        if isinstance(inner, ModuleType) and inner.__name__ not in _published:
            publish(inner.__name__)


def rehome(value: Any, module: str, name: str) -> None:
    """Have pickles know a function or class by this name, unless it has a public one already."""
    home = value.__module__ if isinstance(value, FunctionType | type) else ""
    if home.startswith("fastad.") and home not in _published:
        value.__module__, value.__qualname__ = module, name


def keep_released_names(in_jit: bool) -> None:
    """Those in `jit` wait for its import, which pickle asks for before it looks for them."""
    for old, places in _MOVED.items():
        if old.startswith("jit.") != in_jit:
            continue
        later: dict[str, str] = {}
        for place, names in places.items():
            found = dir(imported(place)) if names == "*" else names.split()
            later |= {name: f"{place}:{name}" for name in found if not name.startswith("__")}
        name = f"fastad.{old}"
        sys.modules.setdefault(name, ModuleType(name))
        answer_other_names(name, **later)
