"""Module and its containers: registration, state, conversion, copies, hooks and compiling."""

import copy
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch
from layer_checks import assert_same, normal, tensors, twins
from replay_checks import assert_follows

import fastad
from fastad import nn
from fastad.nn.parameter import Parameter
from fastad.nn.stateless import functional_call, stack_module_state

X = normal(4, 3)


def network(nn):
    """With shared, absent and unsaved members of every kind."""
    library = torch if nn is torch.nn else fastad
    first = nn.Linear(3, 3)
    net = nn.Sequential(first, nn.BatchNorm1d(3), nn.Linear(3, 3, bias=False), first)
    net[2].weight = first.weight
    net[2].register_buffer("scratch", library.ones(2), persistent=False)
    net[2].register_buffer("nothing", None)
    net[2].add_module("absent", None)
    net[2].more = nn.ModuleDict({"z": nn.ModuleList([nn.Tanh(), nn.Tanh(), nn.ReLU(), first])})
    return net


def names(pairs):
    return [name for name, _ in pairs]


def test_names_and_repr_are_torchs():
    def listing(net):
        return [
            names(net.named_children()),
            names(net.named_modules()),
            names(net.named_modules(prefix="p", remove_duplicate=False)),
            names(net.named_parameters()),
            names(net.named_parameters("p", remove_duplicate=False)),
            names(net[1].named_buffers(recurse=False)),
            names(net.named_buffers()),
            list(net.state_dict(prefix="p.")),
            repr(net),
            repr(net[1:3]),
            repr(net.get_submodule("2.more.z")[:2]),
        ]

    assert listing(network(nn)) == listing(network(torch.nn))


def test_apply_visits_children_first_and_train_reaches_all():
    ours, theirs = [], []
    net = network(nn).apply(lambda module: ours.append(type(module).__name__))
    network(torch.nn).apply(lambda module: theirs.append(type(module).__name__))
    assert ours == theirs
    assert {module.training for module in net.eval().modules()} == {False}
    assert {module.training for module in net.train().modules()} == {True}


def test_an_attribute_moves_between_kinds():
    module = nn.Module()
    module.a = 1
    module.a = Parameter(fastad.ones(1))
    assert names(module.named_parameters()) == ["a"] and module.get_parameter("a") is module.a
    module.a = None
    assert module.a is None and not module.state_dict() and "a" in dir(module)
    del module.a
    module.register_buffer("a", np.ones(2), persistent=False)
    module.a = fastad.zeros(2)
    assert module.get_buffer("a").tolist() == [0, 0] and not module.state_dict()
    module.a = nn.Buffer(fastad.ones(2))
    module.a += 1
    assert module.state_dict()["a"].tolist() == [2, 2]
    module.a = nn.Tanh()
    assert names(module.named_children()) == ["a"] and not list(module.buffers())


@pytest.mark.parametrize(
    "misuse",
    [
        lambda nn, net: setattr(net[0], "weight", net[0].weight * 2),
        lambda nn, net: setattr(net[1], "running_mean", 0.0),
        lambda nn, net: setattr(net[2], "more", [nn.Tanh()]),
        lambda nn, net: setattr(object.__new__(nn.Module), "child", net),
        lambda nn, net: net.register_buffer("a.b", None),
        lambda nn, net: net.register_parameter("", None),
        lambda nn, net: net.register_parameter("train", None),
        lambda nn, net: net[0].register_buffer("weight", None),
        lambda nn, net: net.add_module(1, nn.Tanh()),
        lambda nn, net: net.append(abs),
        lambda nn, net: net[4],
        lambda nn, net: net.missing,
        lambda nn, net: net.get_submodule("0.weight"),
        lambda nn, net: net.get_parameter("1.running_mean"),
        lambda nn, net: net.get_buffer("0.weight"),
        lambda nn, net: net.train("yes"),
        lambda nn, net: net.to(net[1].num_batches_tracked.dtype),
        lambda nn, net: net.load_state_dict([]),
        lambda nn, net: net[2].more(1),
        lambda nn, net: nn.ModuleList(nn.Tanh()),
        lambda nn, net: nn.Parameter(net[1].num_batches_tracked),
    ],
)
def test_errors_are_of_torchs_kind(misuse):
    with pytest.raises(Exception) as expected:
        misuse(torch.nn, network(torch.nn))
    with pytest.raises(expected.type):
        misuse(nn, network(nn))


def test_containers_are_edited_as_torchs():
    def edited(nn):
        chain = nn.Sequential(OrderedDict(a=nn.Tanh(), b=nn.ReLU()))
        chain[0] = nn.SiLU()
        joined = chain + 2 * nn.Sequential(nn.ELU())
        joined.insert(1, nn.GELU()).pop(-1)
        listed = nn.ModuleList([nn.Tanh()])
        listed += [nn.ReLU(), nn.ELU()]
        listed.insert(0, nn.Mish())
        del listed[1:3]
        keyed = nn.ModuleDict([("b", chain), ("a", joined)])
        keyed.update({"d": listed + listed, "c": nn.Tanh()})
        keyed.pop("c")
        return repr(keyed), list(keyed), "a" in keyed, len(keyed["a"])

    assert edited(nn) == edited(torch.nn)


def test_containers_of_parameters_are_as_torchs():
    def made(nn, tensor):
        listed = nn.ParameterList([tensor, nn.Parameter(tensor[0], False)]).append(tensor * 2)
        keyed = nn.ParameterDict({"b": listed[-1], "a": tensor})
        keyed["c"] = listed[:2][1]
        both = nn.ModuleList([listed, keyed])
        flags = [(name, each.requires_grad) for name, each in both.named_parameters()]
        return repr(listed).replace("fastad", "torch"), flags, list(both.state_dict())

    assert made(nn, fastad.tensor(X)) == made(torch.nn, torch.tensor(X))


def test_a_failed_load_names_every_problem_and_changes_nothing():
    net = network(nn)
    before = copy.deepcopy(net.state_dict())
    state = {key: value + 1 for key, value in before.items() if key != "1.bias"}
    state |= {"extra": X, "1.weight": X, "3.bias": "text"}
    with pytest.raises(RuntimeError) as error:
        net.load_state_dict(state)
    for part in 'Missing key(s) in state_dict: "1.bias"', '"extra"', "for 1.weight", '"3.bias"':
        assert part in str(error.value)
    assert_same(net.state_dict(), before)
    del state["1.weight"], state["3.bias"]
    assert net.load_state_dict(state, strict=False) == (["1.weight", "1.bias", "3.bias"], ["extra"])
    assert net[1].num_batches_tracked.item() == 1


def test_loading_copies_unless_it_assigns():
    layer = nn.Linear(3, 4, bias=False)
    weight, array = layer.weight, X.copy()
    assert repr(layer.load_state_dict({"weight": array})) == "<All keys matched successfully>"
    assert layer.weight is weight and weight.dtype == fastad.float32 and weight.is_leaf
    layer.load_state_dict({"weight": array}, assign=True)
    array += 1
    assert layer.weight.tolist() == array.tolist() and layer.weight.requires_grad


def test_extra_state_is_saved_and_loaded():
    class Counting(nn.Module):
        def get_extra_state(self):
            return {"count": 3}

        def set_extra_state(self, state):
            self.count = state["count"]

    net = nn.Sequential(Counting())
    net.load_state_dict(net.state_dict())
    assert net[0].count == 3 and list(net.state_dict()) == ["0._extra_state"]


def test_converting_keeps_parameters_and_converts_their_gradients():
    net = network(nn)
    weight = net[0].weight
    net(fastad.tensor(X).float()).sum().backward()
    for convert, dtype in (net.double, "float64"), (net.half, "float16"), (net.float, "float32"):
        assert convert().cpu() is net and net[2].weight is weight
        assert weight.dtype == weight.grad.dtype == net[2].scratch.dtype == dtype
        assert net[1].num_batches_tracked.dtype == "int64"
        net(fastad.tensor(X).to(dtype)).sum().backward()
    with pytest.raises(RuntimeError, match="mps"):
        net.to("mps")
    net.zero_grad(set_to_none=False)
    assert not weight.grad.any()
    net.requires_grad_(False).zero_grad()
    assert weight.grad is None and not weight.requires_grad


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
@pytest.mark.parametrize("wrap", [lambda net: net, fastad.compile], ids=["eager", "compiled"])
def test_a_copy_has_its_own_weights_and_keeps_their_ties(duplicate, wrap):
    net, x = wrap(network(nn).double().eval()), fastad.tensor(X)
    before = net(x)
    before.sum().backward()
    twin = duplicate(net)
    weight = twin.get_parameter("0.weight")
    assert type(weight) is Parameter and weight.requires_grad and weight.grad is None
    assert twin.get_parameter("2.weight") is weight
    assert_same([twin(x), twin.state_dict()], [before, net.state_dict()])
    nn.init.zeros_(weight)
    assert_same([net(x), twin(x)[0]], [before, twin.get_parameter("0.bias")])


def test_a_parameter_shares_its_data_and_computes_plain_tensors():
    data = fastad.ones(2)
    parameter = Parameter(data)
    data += 1
    assert repr(parameter) == "Parameter containing:\ntensor([2., 2.], requires_grad=True)"
    assert type(parameter * 2) is type(parameter.detach()) is fastad.Tensor
    parameter.tag = "no decay"
    assert pickle.loads(pickle.dumps(parameter)).tag == "no decay"


def test_hooks_run_as_torchs():
    def run(library, layer):
        (x,), seen = tensors(library, [X]), []
        layer.register_forward_pre_hook(lambda module, args: args[0] * 2)
        layer.register_forward_pre_hook(
            lambda module, args, kwargs: ((args[0] + 1,), kwargs), prepend=True, with_kwargs=True
        )
        layer.register_forward_hook(lambda *given: seen.append(given[-1]), always_call=True)
        with layer.register_forward_hook(lambda module, args, output: output + args[0]):
            seen.append(layer(x))
        seen.append(layer(x))
        with pytest.raises(RuntimeError):
            layer(x.T)
        return seen

    assert_same(*map(run, (fastad, torch), twins(lambda nn: nn.Linear(3, 3))))


@pytest.mark.parametrize(
    ("change", "recordings"),
    [
        (lambda net: nn.init.ones_(net[0].weight), 1),
        (lambda net: net.load_state_dict({k: v + 1 for k, v in net.state_dict().items()}), 1),
        (lambda net: nn.utils.vector_to_parameters(np.ones(20), net.parameters()), 1),
        (lambda net: setattr(net[0], "bias", None), 2),
        (lambda net: setattr(net[1], "negative_slope", 0.5), 2),
        (lambda net: setattr(net[2], "eps", 0.5), 2),
        (lambda net: net.append(nn.Tanh()), 2),
        (lambda net: net[1].register_forward_hook(lambda module, args, output: -output), 2),
        (lambda net: net.half().double(), 1),
    ],
)
def test_a_replay_follows_changes_to_a_module(change, recordings):
    fastad.manual_seed(0)
    net = nn.Sequential(nn.Linear(3, 3), nn.LeakyReLU(), nn.LayerNorm(3), nn.PReLU(), nn.PReLU())
    nn.init.constant_(net.double()[0].bias[0], -9)
    with fastad.no_grad():
        assert_follows(net, lambda: change(net), recordings)


def test_a_compiled_child_stands_for_its_module():
    plain, x = network(nn).double().eval(), fastad.tensor(X)
    child = fastad.compile(plain[1])
    net = nn.Sequential(plain[0], child, plain[2], plain[3])
    assert list(net.state_dict()) == list(plain.state_dict()) and repr(net) == repr(plain)
    assert list(map(id, net.parameters())) == list(map(id, plain.parameters()))
    assert_same([net(x), net(x)], [plain(x), plain(x)])
    assert child.recordings == 1 and net.train()[1].training


def test_functional_call_matches_torch_and_restores_the_module():
    def run(library, call, net):
        given = tensors(library, {"2.weight": normal(3, 3), "1.bias": normal(3)})
        buffers = {key: value.clone() for key, value in net.named_buffers()}
        before = list(net.state_dict(keep_vars=True).items())
        tied = call(net, (given, buffers), library.tensor(X))
        untied = call(net, (given, buffers), (), {"input": tied}, tie_weights=False)
        with pytest.raises(RuntimeError):
            call(net, given, tied.T)
        after = net.state_dict(keep_vars=True).items()
        assert [(key, id(value)) for key, value in after] == [(k, id(v)) for k, v in before]
        return untied, buffers, library.autograd.grad(untied.sin().sum(), list(given.values()))

    def make(nn):
        net = network(nn)
        net[3] = nn.Tanh()
        del net[2].more
        return net

    calls = functional_call, torch.func.functional_call
    assert_same(*map(run, (fastad, torch), calls, twins(make)))


def test_functional_call_replays_on_arrays():
    layer = nn.Linear(3, 2)
    gradient = fastad.compile(fastad.grad(lambda given, x: functional_call(layer, given, x).sum()))
    for seed in range(3):
        x = normal(4, 3, seed=seed)
        found = gradient({"weight": normal(2, 3), "bias": normal(2)}, x)
        np.testing.assert_allclose(found["weight"], [x.sum(0)] * 2)
    assert gradient.recordings == 1


@pytest.mark.parametrize(
    ("given", "strict", "error", "message"),
    [
        ({"0.bias": X[0], "3.bias": X[1]}, False, ValueError, "tied"),
        ([{"0.bias": X[0]}, {"0.bias": X[0]}], False, ValueError, "more than one"),
        ({"0.gain": X}, True, RuntimeError, r"Missing.*0\.bias.*Unexpected.*0\.gain"),
        ({"9.bias": X}, False, AttributeError, "9"),
        ({"1.eps": X}, False, TypeError, "not a Tensor"),
        ({"1.bias": 2.0}, False, TypeError, r"1\.bias"),
    ],
)
def test_functional_call_refuses(given, strict, error, message):
    with pytest.raises(error, match=message):
        functional_call(network(nn), given, X, strict=strict)


def test_stacked_state_matches_torch():
    ours, theirs = zip(*(twins(network) for _ in range(2)), strict=True)
    parameters, buffers = stack_module_state(ours)
    assert_same((parameters, buffers), torch.func.stack_module_state(list(theirs)))
    assert all(each.is_leaf and each.requires_grad for each in parameters.values())
    with pytest.raises(RuntimeError, match="one mode"):
        stack_module_state([ours[0], ours[1].eval()])


def test_type_casts_integers_and_to_leaves_them():
    layer = nn.BatchNorm1d(2).to("cpu", fastad.float64)
    assert (layer.weight.dtype, layer.num_batches_tracked.dtype) == ("float64", "int64")
    layer.type(fastad.FloatTensor)
    assert layer.weight.dtype == layer.num_batches_tracked.dtype == "float32"
