"""The sigmoid, its integral softplus, and the error function."""

from fastad.kernels.cpu.maths.coefficients import ERF, LOG_ERFC, SOFTPLUS
from fastad.kernels.cpu.maths.exponential import decay
from fastad.kernels.cpu.maths.floats import (
    at_least,
    at_most,
    by_precision,
    polynomial,
    with_sign_of,
)
from fastad.kernels.cpu.maths.logarithm import log1p_near_zero
from fastad.kernels.cpu.vector import Vector


def sigmoid(x: Vector) -> Vector:
    small = decay(x)
    return (x < 0).where(small, 1) / (small + 1)


def softplus(x: Vector) -> Vector:
    return at_least(x, 0) + log1p_near_zero(decay(x), SOFTPLUS)


def erf(x: Vector) -> Vector:
    magnitude = at_most(abs(x), by_precision(x, 4, 6))
    near = polynomial(magnitude * magnitude, ERF).fma(magnitude, magnitude)
    far = 1 - decay(polynomial(magnitude - 1, LOG_ERFC))
    return with_sign_of((magnitude < 1).where(near, far), x)
