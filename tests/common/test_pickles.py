"""Released pickles load, and new ones name only what is public."""

import base64
import io
import pickle
import runpy
import sys
import zlib
from importlib import import_module
from pathlib import Path
from types import FunctionType, ModuleType

import numpy as np
import pytest
import stored
from processes import run_program
from replay_checks import assert_close, vector

import fastad
from fastad import nn, optim

RELEASED = Path(__file__).with_name("released.pickle")
PUBLIC = runpy.run_path(str(Path(__file__).parents[2] / "docs/coverage.py"))["MODULES"].split()
X, WEIGHTS = vector(), np.array([1.0, 2, 3])
SOURCES = {"released": RELEASED.read_bytes} | {
    f"protocol {protocol}": lambda protocol=protocol: pickle.dumps(stored.everything(), protocol)
    for protocol in (2, pickle.HIGHEST_PROTOCOL)
}


@pytest.fixture(params=SOURCES)
def loaded(request):
    return pickle.loads(SOURCES[request.param]())


def test_training_goes_on_where_it_was(loaded):
    *old, handle = loaded["training"]
    *new, new_handle = stored.training()
    assert [stored.step(*old) for _ in range(3)] == pytest.approx(
        [stored.step(*new) for _ in range(3)], rel=1e-4
    )
    assert type(old[1].param_groups[0]) is optim.Optimizer.ParamGroup
    handle.remove(), new_handle.remove()
    assert stored.step(*old) == pytest.approx(stored.step(*new), rel=1e-4)


def test_functions_give_what_they_did(loaded):
    for name, function in stored.functions().items():
        for _ in range(2):
            x = fastad.tensor(stored.X) if name == "functional_call" else stored.X
            assert_close(loaded["functions"][name](x), function(x))
    assert loaded["functions"]["decorated"] is stored.decorated


def test_values_are_whole(loaded):
    old, new = loaded["values"], stored.values()
    for found, wanted in zip(old["tensors"], new["tensors"], strict=True):
        assert (type(found), repr(found)) == (type(wanted), repr(wanted))
    assert old["tensors"][0].grad.tolist() == [1, 2, 4]
    for name in "constants", "size", "operations":
        assert (old[name], repr(old[name])) == (new[name], repr(new[name]))
    assert_close(*(fastad.rand(3, generator=each["generator"]) for each in (old, new)))
    assert_close(*(each["normal"].entropy() for each in (old, new)))


def test_a_released_pickle_is_the_first_thing_that_a_process_does():
    for name in "jit.tapes record", "jit.native _remade", "dtypes Size", "jit.compiled compile":
        module, name = name.split()
        source = f"import pickle; print(pickle.loads(b'cfastad.{module}\\n{name}\\n.').__name__)"
        assert run_program(source).strip() == name


def private_names(data):
    found = []

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            if module.partition(".")[0] == "fastad":
                is_listed = module == "fastad" or module.removeprefix("fastad.") in PUBLIC
                value, first = super().find_class(module, name), name.partition(".")[0]
                if not is_listed or first not in sys.modules[module].__all__:
                    found.append(f"{module}.{name}")
                return value
            return super().find_class(module, name)

    Reader(io.BytesIO(data)).load()
    return found


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_a_new_pickle_names_only_what_is_public(protocol):
    assert private_names(RELEASED.read_bytes())
    assert not private_names(pickle.dumps(stored.everything(), protocol))


def test_so_does_one_of_any_layer_optimiser_or_public_name():
    layers = [nn.LSTM(2, 2), nn.Conv2d(1, 1, 2), nn.Transformer(4, 2, 1, 1, 4), nn.Embedding(2, 2)]
    layers += [nn.ParameterList([fastad.ones(1)]), nn.ModuleDict({"loss": nn.CrossEntropyLoss()})]
    kinds = optim.SGD, optim.AdamW, optim.RMSprop, optim.Adagrad
    optimisers = [kind(layers[0].parameters(), lr=0.1) for kind in kinds]
    modules = [fastad, *(import_module(f"fastad.{each}") for each in PUBLIC)]
    names = [getattr(module, name) for module in modules for name in module.__all__]
    names = [each for each in names if isinstance(each, type | FunctionType)]
    assert not private_names(pickle.dumps([layers, optimisers, names]))


def test_so_does_a_function_that_travels_by_value(monkeypatch):
    cloudpickle = pytest.importorskip("cloudpickle")
    monkeypatch.setitem(sys.modules, "__main__", module := ModuleType("__main__"))
    exec("import fastad\n@fastad.compile\n@fastad.grad\ndef f(x): return x.sum()", vars(module))
    assert not private_names(cloudpickle.dumps(module.f))


# A dict that the first version of fastad pickled, compressed.
OLD_PICKLE = """
eNqFUt1KwzAUTvfjqk7Bn4mPsKteeSGoOBgoWpjgC4y0zZbMNilperELwZvhCrnz+CA+oSZttykMPJC055wv3zn5Tt5an18N
VNor9PWOIjwTEvTxBGcKR55IM08SHDE+Bb07znnKwpeYwAfoM54n6dwbh0ISL8ljxbCUeA66O5YkFDxTMg+VRbZLJOgOjyrI
B/hoAUMngHd4hr7v+I0FUFe3IzVPS/LG5AKKZZVtaucaRqPR47excvORgqAYugi93ZrOB2DcJW3RDt2zxLT7m/a0BKKBAZfA
YmSzdukW4yqDbQebxjnSDXa56YL2tvVwjmpz6m+tJtqUWl1LH9Silm5mhErzIGbheHVrW3HyT8WFJXRDkaQsJhHok5pzxpS3
ibrD1a/RsvdnlpEZCjPTAd3M8sTkl0WlxVRic3K/Bk9yHtqJ35soI9zOsb8uZplSKSyV5YmETftOUaiSKRCKAr2hd3364KNi
aaNFVWVHBDNiXgW90oerHp+qkOnUFSmRWNkH2E2IoiIKcRwTaXMthTmFxZoq934A9boS3Q==
"""


def test_old_pickles_load():
    old = pickle.loads(zlib.decompress(base64.b64decode(OLD_PICKLE)))
    tensors = old["tensor"], old["tensor"].grad, old["ints"]
    assert [each.tolist() for each in tensors] == [[1, 2], [2, 4], [0, 1, 2]]
    assert old["tensor"].requires_grad
    assert old["dtype"] is fastad.float64
    for _ in range(2):
        assert_close([old["compiled"](X), old["object"](X)], [X.sum(), np.tanh(X)])
        assert_close([old["grad"](X, WEIGHTS), old["both"](X, WEIGHTS)], [X, X @ WEIGHTS, WEIGHTS])
    assert [old[name].recordings for name in ("compiled", "object", "both")] == [1, 1, 1]


@pytest.mark.parametrize("place", ["elementwise sigmoid", "reductions softmax", "views flip"])
def test_old_pickles_find_an_operation_that_has_moved(place):
    module, name = place.split()
    assert pickle.loads(f"cfastad.ops.{module}\n{name}\n.".encode()) is getattr(fastad, name)
