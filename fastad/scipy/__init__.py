"""SciPy, with functions that take tensors. Any other name or submodule is SciPy's own."""

from fastad.common import aliases as _aliases

_aliases.otherwise_theirs(__name__)
