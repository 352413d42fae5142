"""Making `import torch` give fastad, so that libraries which are built on torch run."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from fastad.common.pickles import rehome
from fastad.common.version import TORCH_RELEASE, VERSION, Version

# A spawned process inherits `sys.path` but no modules. It finds a `torch` here that calls us.
_FOR_CHILDREN = str(Path(__file__).with_name("for_children"))


def _ours(name: str) -> str:
    return "fastad" + name.removeprefix("torch")


class _Finder:
    """Gives the module `fastad.nn` for `torch.nn`, where Python would load a second copy."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.startswith("torch.") and importlib.util.find_spec(_ours(name)):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = importlib.import_module(_ours(name))


def alias_as_torch() -> None:
    """Make `import torch` give fastad, in this process and in those that `multiprocessing` starts.

    It raises if torch itself has been imported. From then on `__version__` starts with the
    release of torch that fastad follows, since libraries choose what to call by it.
    """
    package = sys.modules["fastad"]
    if (present := sys.modules.get("torch")) is package:
        return
    if present is not None:
        raise RuntimeError(
            "alias_as_torch: torch is already imported, and code that holds it would mix its "
            "tensors with fastad's; call alias_as_torch() before anything imports torch, or start "
            "the program with `python -m fastad script.py`"
        )
    vars(package)["__version__"] = Version(f"{TORCH_RELEASE}+fastad.{VERSION}")
    sys.modules["torch"] = package
    sys.meta_path.insert(0, _Finder())
    if _FOR_CHILDREN not in sys.path:
        sys.path.insert(1, _FOR_CHILDREN)  # programs expect their own folder to come first


rehome(alias_as_torch, "fastad", "alias_as_torch")
