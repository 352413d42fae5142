"""`weight_norm` and `spectral_norm` follow torch's, eagerly and replayed."""

import copy
import pickle

import pytest
import torch
from layer_checks import assert_parity, assert_same, normal, tensors, twins

import fastad
from fastad import nn

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm` is deprecated")
each_norm = pytest.mark.parametrize("norm", ["weight_norm", "spectral_norm"])


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda nn: nn.utils.weight_norm(nn.Conv1d(3, 2, 2), dim=1), (2, 3, 4)),
        (lambda nn: nn.utils.weight_norm(nn.Linear(3, 2), dim=None), (2, 3)),
        (lambda nn: nn.utils.weight_norm(nn.utils.weight_norm(nn.Linear(3, 2)), "bias"), (2, 3)),
        (lambda nn: nn.utils.spectral_norm(nn.ConvTranspose1d(3, 2, 2), "weight", 2), (2, 3, 4)),
        (lambda nn: nn.utils.spectral_norm(nn.Linear(3, 2)).eval(), (2, 3)),
    ],
)
def test_two_calls_before_one_backward_pass(make, shape):
    assert_parity(make, [normal(*shape)], lambda nn, layer, x: layer(x) * layer(x + 1))


@each_norm
def test_the_weight_is_torchs_after_a_call_and_once_the_norm_is_removed(norm):
    layers = twins(lambda nn: getattr(nn.utils, norm)(nn.Linear(3, 2)))
    results = []
    for library, layer in zip((fastad, torch), layers, strict=True):
        layer(x := tensors(library, normal(3)))
        weight = layer.weight
        getattr(library.nn.utils, f"remove_{norm}")(layer)
        results.append((weight, layer(x), dict(layer.named_parameters())))
    assert_same(*results)
    assert list(layers[0].state_dict()) == list(layers[1].state_dict())


@each_norm
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_computes_from_its_own_parameters(norm, duplicate):
    layer, x = getattr(nn.utils, norm)(nn.Linear(3, 2)), fastad.ones(3)
    twin = duplicate(layer)
    expected = layer(x)
    for parameter in layer.parameters():
        parameter.data.zero_()
    assert_same(twin(x), expected)


def test_a_weight_can_be_initialised_after_spectral_norm_is_applied():
    layer = nn.utils.spectral_norm(nn.Linear(2, 2))
    nn.init.eye_(layer.weight)
    assert layer.weight_orig.tolist() == [[1, 0], [0, 1]]


@each_norm
def test_mistakes(norm):
    apply, remove = getattr(nn.utils, norm), getattr(nn.utils, f"remove_{norm}")
    with pytest.raises(RuntimeError, match="already normalised"):
        apply(apply(nn.Linear(1, 1)))
    with pytest.raises(ValueError, match="no such norm"):
        remove(nn.Linear(1, 1))
    with pytest.raises(AttributeError, match="computed from other parameters"):
        apply(nn.Linear(1, 1)).weight = fastad.ones(1, 1)
