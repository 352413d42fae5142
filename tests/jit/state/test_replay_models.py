"""A replay follows every change to a module, and repeats a step's own changes of mode."""

import pytest
from replay_checks import assert_close, assert_follows, tensor

import fastad
from fastad import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 3), nn.LeakyReLU(), nn.Softmax(0)).double()
        self.scale, self.unrelated = 2, []

    def forward(self, x):
        weight = self.layers[0].weight
        return self.layers(x - 9) * self.scale * (1 + self.training + getattr(weight, "extra", 0))

    def remember(self, x):
        self.unrelated.append(x)


@pytest.mark.parametrize(
    ("change", "recordings"),
    [
        ("net.eval()", 2),
        ("net.scale = 3", 2),
        ("net.layers[1].negative_slope = 0.5", 2),
        ("net.layers[2] = nn.Tanh()", 2),
        ("net.layers.append(nn.Tanh())", 2),
        ("net.layers[0].bias = None", 2),
        ("net.layers[0].weight.extra = 1", 2),
        ("net.layers[0].register_forward_hook(lambda module, x, y: -y)", 2),
        ("net.layers[0].weight.data = net.layers[0].weight.data * 2; net.remember(1)", 1),
        ("net.load_state_dict(Net().state_dict())", 1),
    ],
)
def test_a_change_to_a_module(change, recordings):
    fastad.manual_seed(0)
    net = Net()
    assert_follows(net, lambda: exec(change, {"net": net, "nn": nn, "Net": Net}), recordings)


def test_steps_that_switch_modes_replay():
    net = Net()
    train, act = (fastad.compile(lambda x, m=mode: net.train(m)(x)) for mode in (True, False))
    for seed in range(6):
        for step in train, act:
            assert_close(step(tensor(seed)), net(tensor(seed)))
            assert net.training == net.layers[1].training == (step is train)
    assert (train.recordings, act.recordings) == (2, 1)


@pytest.mark.parametrize("size", [1, 5])
def test_a_write_in_place_waits_for_its_old_value_and_for_guards(size):
    def shifted(a, b, ring):
        a.add_(b)
        total = a.sum() + b.flip(0)
        b.copy_(a - b.roll(1))
        ring[a.argmax()] = total
        return total if ring.sum() > 20 * size * size else -total

    compiled = fastad.compile(shifted, strict=True)
    ours, theirs = ([tensor(0, size), tensor(1, size), tensor(2, (size, size))] for _ in range(2))
    for _ in range(120):
        for each in *ours[:2], *theirs[:2]:
            each /= each.abs().max() / 9
        assert_close([compiled(*ours), ours], [shifted(*theirs), theirs])
    assert compiled.recordings <= 2


def test_a_compiled_module_stands_in_for_the_module():
    class Scaled(nn.Sequential):
        _scale = 1

        def forward(self, x):
            return super().forward(x) * self._scale

    model = fastad.compile(Scaled(nn.Identity())).eval()
    model(tensor())
    model._scale, model[0] = 2, nn.Tanh()
    assert_close(model(tensor()), 2 * tensor().tanh())
    assert (len(model), model.training, model.recordings) == (1, False, 2)


def test_a_registered_divergence_is_watched():
    class Odd(fastad.distributions.Normal):
        pass

    settings = {"weight": 1}
    fastad.distributions.register_kl(Odd, Odd)(lambda p, q: settings["weight"] * p.loc)
    divergence = fastad.distributions.kl_divergence
    assert_follows(lambda x: divergence(Odd(x, 1), Odd(x, 1)), lambda: settings.update(weight=2), 2)
