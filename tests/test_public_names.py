"""A public name is a promise for ever, so none may appear by accident."""

from operator import attrgetter

import numpy as np
import pytest
import torch

import fastad

MODULES = """
    accelerator autograd autograd.function autograd.functional cuda distributions func jit linalg nn
    nn.functional nn.init nn.utils nn.utils.rnn optim optim.lr_scheduler special testing
    multiprocessing nn.parallel utils.data
"""


def public(value):
    return {name for name in dir(value) if not name.startswith("_")}


def test_names_are_torchs_or_documented():
    own = {
        "GuardError",
        "ReplayError",
        "ReplayWarning",
        "Tape",
        "alias_as_torch",
        "grad",
        "record",
        "scan",
        "value_and_grad",
    }
    assert set(fastad.__all__) - public(torch) == own
    assert public(fastad.ones(1)) - public(torch.Tensor) == {"astype", "copy"}  # NumPy's
    for module in map(attrgetter, MODULES.split()):
        extra = set(module(fastad).__all__) - public(module(torch))
        sparse = {"sparse_hessian", "sparse_jacobian"}
        assert extra <= own | sparse | {"GradcheckError", "batch_jacobian", "ravel"}


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (lambda: fastad.compile(fastad.sin), "draw explain native profile recordings"),
        (lambda: fastad.compile(fastad.sin).native(1.0), ""),
        (lambda: fastad.compile(fastad.sin).profile(1.0), "rows"),
        (lambda: fastad.grad(fastad.sin), ""),
        (lambda: fastad.float32, "dtype is_complex is_floating_point itemsize"),
        (lambda: fastad.ones(1, requires_grad=True).sin().grad_fn, "next_functions"),
        (
            lambda: fastad.record(fastad.sin, 1.0),
            "backward constants draw dtypes forward lines opcodes operand_starts operands "
            "primitives shapes",
        ),
    ],
)
def test_objects_show_nothing_internal(make, names):
    assert public(make()) == set(names.split())


def test_grad_fn_tells_nodes_apart():
    x = fastad.ones(1, requires_grad=True)
    y = x.sin()
    assert len({y.grad_fn, y.grad_fn, x.sin().grad_fn}) == 2


def test_writing_to_what_a_tape_shows_changes_nothing():
    tape = fastad.record(lambda a: a * 2, 1.0)
    for constant in tape.constants:
        np.copyto(constant, 7)
    assert (tape.forward(3.0), tape.backward()) == (6, (2,))


@pytest.mark.parametrize(
    "name", ["fft.hfft2", "nn.Conv4d", "nn.functional.grid_sample", "optim.Muon"]
)
def test_an_unsupported_name_says_so(name):
    with pytest.raises(AttributeError, match=f"fastad.{name} is not supported"):
        attrgetter(name)(fastad)
