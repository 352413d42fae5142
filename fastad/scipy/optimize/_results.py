"""What the finders of one root tell with `full_output`."""

from dataclasses import dataclass
from typing import Any

from fastad import Tensor
from fastad.core.arguments import ArrayTensor
from fastad.scipy._solvers import Result


@dataclass
class RootResults(Result):
    """A root, and how it was found, with SciPy's fields."""

    method: str
    root: Any
    iterations: Any
    function_calls: Any
    converged: Any

    @staticmethod
    def of(method: str, x: Tensor, iterations: Tensor, calls: Tensor, failed: Tensor) -> Any:
        parts: Any = map(ArrayTensor, (x, iterations, calls, ~failed))
        return RootResults(method, *parts)

    @property
    def flag(self) -> str:
        """Why the search ended."""
        return "converged" if self.converged else "convergence error"
