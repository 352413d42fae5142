"""SciPy, with functions that take tensors. Any other name or submodule is SciPy's own."""

from fastad.scipy import _aliases

_aliases.otherwise_scipys(__name__)
