"""Every public function, class, method and property says what it is."""

import inspect
import multiprocessing
import runpy
from functools import cached_property
from importlib import import_module
from pathlib import Path

import pytest

COVERAGE = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "coverage.py"))
MODULES = ["fastad", *(f"fastad.{name}" for name in COVERAGE["MODULES"].split())]


def is_described(value):
    """Dataclasses and named tuples are given their signature for a docstring."""
    doc = value.__doc__ or ""
    return bool(doc) and not (inspect.isclass(value) and doc.startswith(f"{value.__name__}("))


def undescribed_members(kind):
    """A method that overrides one of fastad's may leave the docstring to that."""
    members = {}
    for base in kind.__mro__:
        for name, member in vars(base).items() if base.__module__.startswith("fastad") else ():
            if inspect.isroutine(member) or isinstance(member, property | cached_property):
                members.setdefault(name, []).append(getattr(base, name))
    return [
        name
        for name, versions in members.items()
        if not name.startswith("_") and not any(map(is_described, versions))
    ]


@pytest.mark.parametrize("module", [*map(import_module, MODULES)], ids=MODULES)
def test_every_public_name_has_a_docstring(module):
    missing = []
    for name in module.__all__:
        value = getattr(module, name)
        if value is getattr(multiprocessing, name, None):  # Python's own
            continue
        if (callable(value) or inspect.ismodule(value)) and not is_described(value):
            missing.append(name)
        if inspect.isclass(value):
            missing += [f"{name}.{member}" for member in undescribed_members(value)]
    assert not missing
