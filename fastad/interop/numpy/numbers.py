"""Where Python's floats raise or turn complex, the tensors that stand for them warn."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.autograd.warning import warn_unless
from fastad.core.complexes import is_complex
from fastad.core.tensor import Tensor, constant

_CURE = "test the operands first, or pass np.float64(x) to choose NumPy's meaning"
_BY_ZERO = (
    "Python raises ZeroDivisionError here, but a float that is passed in as a tensor gives "
    f"inf or NaN; {_CURE}"
)
_OF_NEGATIVE = (
    "Python's power is a complex number here, but a float that is passed in as a tensor gives "
    f"NaN; {_CURE}"
)


def _warn_unless(holds: Tensor | bool, message: str) -> None:
    """A constant operand as a rule settles it as True, and the tape gets no guard."""
    if holds is not True:
        warn_unless(constant(np.array(False)) if holds is False else holds, message, RuntimeWarning)


def _check_division(dividend: Any, divisor: Any) -> None:
    _warn_unless(divisor != 0, _BY_ZERO)


def _check_power(base: Any, exponent: Any) -> None:
    if is_complex(base) or is_complex(exponent):
        return
    if not isinstance(base, Tensor) and base > 0:
        return
    if (is_reciprocal := exponent < 0) is not False:
        _warn_unless(~((base == 0) & is_reciprocal), _BY_ZERO)
    if (is_fraction := exponent % 1 > 0) is not False:
        _warn_unless(~((base < 0) & is_fraction), _OF_NEGATIVE)


# By the operator's name. Each takes its operands, which are plain tensors or Python's numbers.
CHECKS: dict[str, Callable[[Any, Any], None]] = {
    **dict.fromkeys(("truediv", "floordiv", "mod"), _check_division),
    "pow": _check_power,
}
