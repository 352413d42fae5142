"""`testing.assert_close` accepts and refuses what torch's does."""

import numpy as np
import pytest
import torch

import fastad

PAIRS = """
T([1.0]), T([1.000001])
T([1.0]), T([1.0001])
T([1.0]).double(), T([1.000001]).double()
T([1.0]).half(), T([1.001]).half()
T([1.0]), T([1.0]).double()
T([1.0]), T([1.0]).double(), check_dtype=False
T([1.0]), T([[1.0]])
T([nan]), T([nan])
T([nan, inf]), T([nan, inf]), equal_nan=True
T([inf]), T([-inf]), rtol=1, atol=1
T([2**60]), T([2**60 + 1])
T([True]), T([False])
T([1.0]), T([2.0]), rtol=0.5, atol=0
T([2.0]), T([1.0]), rtol=0.5, atol=0
T([1.0]), T([1.0]), rtol=0.5
T([[1.0, 2], [2, 1]]).T, T([[1.0, 2], [2, 1]]), check_stride=True
T([1.0], requires_grad=True), T([1.0])
T([]), T([])
1.0, 1.0 + 1e-9
1.0, 1.1
1, 1.0
None, None
"a", "a"
np.ones(2), np.ones(2) + 1e-3
{"a": [T(1.0), (2, np.ones(1))], "b": 1.5}, {"b": 1.5, "a": (T(1.0), [2, np.ones(1)])}
{"a": [T(1.0), 2]}, {"a": [T(1.0), 3]}
{"a": 1}, {"b": 1}
[1, 2], [1]
[1], {"a": 1}
""".strip().splitlines()


@pytest.mark.parametrize("arguments", PAIRS)
def test_the_same_verdict(arguments):
    def verdict(library):
        names = {"t": library, "T": library.tensor, "np": np, "nan": np.nan, "inf": np.inf}
        try:
            eval(f"t.testing.assert_close({arguments})", names)
        except (AssertionError, TypeError, ValueError) as error:
            return type(error)

    assert verdict(fastad) is verdict(torch)


def test_tensors_arrays_and_numbers_mix_and_the_message_names_the_item():
    fastad.testing.assert_close([fastad.ones(2), fastad.ones(())], [np.ones(2, np.float32), 1])
    with pytest.raises(AssertionError, match=r"(?s)1 / 2.*2\.0 at index \(1,\).*\['a'\]\[0\]"):
        fastad.testing.assert_close({"a": [np.array([1.0, 3])]}, {"a": [np.ones(2)]})
    with pytest.raises(AssertionError, match=r"^mine: The values"):
        fastad.testing.assert_close(1, 2, msg="mine: {}".format)
