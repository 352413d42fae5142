import dataclasses

import numpy as np
import pytest

from fastad.kernels.cpu import target


@pytest.fixture(params=[128, 256, 512])
def vector_bits(request, monkeypatch):
    chosen = dataclasses.replace(target.host(), vector_bits=request.param)
    monkeypatch.setattr(target, "host", lambda: chosen)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
