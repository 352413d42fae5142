"""Assertions for tests, as in `torch.testing`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastad.common.dtypes import COMPLEX128, FLOAT16, FLOAT32, FLOAT64, real_dtype
from fastad.core.access import dtype_of
from fastad.core.tensor import Tensor
from fastad.ops.conversion import tensor

__all__ = ["assert_allclose", "assert_close"]

_TOLERANCES = {FLOAT16: (1e-3, 1e-5), FLOAT32: (1.3e-6, 1e-5), FLOAT64: (1e-7, 1e-7)}
_OLDER_TOLERANCES = {FLOAT16: (1e-3, 1e-3), FLOAT32: (1e-4, 1e-5), FLOAT64: (1e-5, 1e-8)}
_VALUES = (Tensor, np.ndarray, np.number, np.bool, int, float, complex)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Assert that `|actual - expected| <= atol + rtol * |expected|`, and that the shapes match.

    Both are tensors, arrays or numbers, or nested sequences and mappings of them. The tolerances
    are by default torch's for the dtype. Every layout is strided, so `check_layout` always holds.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")
    tolerances = None if rtol is None or atol is None else (rtol, atol)
    for path, ours, theirs in _pairs("", actual, expected):
        fault = ours if isinstance(ours, str) else None
        fault = fault or _unlike(ours, theirs, check_device, check_dtype, check_stride)
        if fault := fault or _far(_array(ours), _array(theirs), tolerances, equal_nan):
            text = f"{fault}\n\nThe failure occurred for item {path}" if path else fault
            raise AssertionError(text if msg is None else msg(text) if callable(msg) else msg)


def assert_allclose(
    actual: Any, expected: Any, rtol: float | None = None, atol: float | None = None,
    equal_nan: bool = True, msg: str = "",
) -> None:  # fmt: skip
    """Torch's older `assert_close`, which has wider tolerances and ignores dtypes."""
    __tracebackhide__ = True
    actual = actual if isinstance(actual, Tensor) else tensor(actual)
    expected = expected if isinstance(expected, Tensor) else tensor(expected, actual.dtype)
    if rtol is None and atol is None:
        pairs = (_OLDER_TOLERANCES.get(dtype_of(each), (0, 0)) for each in (actual, expected))
        rtol, atol = map(max, *pairs)
    options: dict[str, Any] = {"rtol": rtol, "atol": atol, "msg": msg or None}
    assert_close(actual, expected, equal_nan=equal_nan, check_dtype=False, **options)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _pairs(path: str, actual: Any, expected: Any) -> Iterator[tuple[str, Any, Any]]:
    """The values to compare. Where the structures differ, the first is a text that says how."""
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if actual.keys() != expected.keys():
            yield path, f"The keys of the mappings differ: {[*actual]} != {[*expected]}", None
        for key in actual:
            yield from _pairs(f"{path}[{key!r}]", actual[key], expected[key])
    elif _is_sequence(actual) and _is_sequence(expected):
        if len(actual) != len(expected):
            lengths = f"{len(actual)} != {len(expected)}"
            yield path, f"The lengths of the sequences differ: {lengths}", None
        for position, pair in enumerate(zip(actual, expected, strict=True)):
            yield from _pairs(f"{path}[{position}]", *pair)
    elif isinstance(actual, _VALUES) and isinstance(expected, _VALUES):
        yield path, actual, expected
    elif (actual is None) != (expected is None):
        yield path, f"Only one is None: {actual!r} != {expected!r}", None
    elif actual is not None:
        kinds = f"{type(actual).__name__} with {type(expected).__name__}"
        raise TypeError(f"assert_close: cannot compare {kinds}{path and f', at item {path}'}")


def _array(value: Any) -> np.ndarray:
    return value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)


def _unlike(
    actual: Any, expected: Any, check_device: bool, check_dtype: bool, check_stride: bool
) -> str | None:
    devices = [each.device for each in (actual, expected) if isinstance(each, Tensor)]
    if check_device and len(set(devices)) > 1:
        return "The values for attribute 'device' do not match: {} != {}".format(*devices)
    # Beside a tensor or an array, a Python number has no dtype.
    numbers = sum(not hasattr(each, "dtype") for each in (actual, expected))
    checks = {"shape": True, "dtype": check_dtype and numbers != 1, "strides": check_stride}
    for name in filter(checks.get, checks):
        ours, theirs = getattr(_array(actual), name), getattr(_array(expected), name)
        if ours != theirs:
            return f"The values for attribute {name!r} do not match: {ours} != {theirs}"
    return None


def _far(
    actual: np.ndarray, expected: np.ndarray, given: tuple[float, float] | None, equal_nan: bool
) -> str | None:
    defaults = (_TOLERANCES.get(real_dtype(each.dtype), (0, 0)) for each in (actual, expected))
    rtol, atol = given or map(max, *defaults)
    with np.errstate(all="ignore"):
        wide = COMPLEX128 if "c" in (actual.dtype.kind, expected.dtype.kind) else FLOAT64
        ours, theirs = actual.astype(wide), expected.astype(wide)
        # Large integers that differ can be equal as floats.
        is_close = np.isclose(ours, theirs, rtol, atol) if rtol or atol else actual == expected
        is_far = ~(is_close | (equal_nan & np.isnan(ours) & np.isnan(theirs)))
        if not is_far.any():
            return None
        gaps = np.where(is_far, np.abs(ours - theirs), -1)
        errors = ("absolute", gaps, atol), ("relative", gaps / np.abs(theirs), rtol)
    lines = ["The values are not close!", ""]
    lines += [f"Mismatched elements: {is_far.sum()} / {is_far.size} ({is_far.mean():.1%})"]
    for name, sizes, limit in errors:
        at = tuple(map(int, np.unravel_index(np.argmax(sizes), is_far.shape)))
        lines += [f"Greatest {name} difference: {sizes[at]} at index {at} (up to {limit} allowed)"]
    return "\n".join(lines)
