"""Values that a step only hands on replay, and any other use of one is still guarded."""

import collections
import dataclasses
import functools
import json
import math
import struct
import textwrap
import types
import warnings

import numpy as np
import pytest

import fastad

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Report:
    loss: float
    values: np.ndarray


@dataclasses.dataclass(frozen=True)
class Checked(Report):
    def __post_init__(self):
        vars(self)["values"] = self.loss > 10


class Agent(fastad.nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.losses, self.stats = None, [], {"calls": 0}

    def measure(self, t):
        return t.item()


class Doubling:
    def __init__(self):
        self.seen = []

    def append(self, value):
        self.seen.append(2 * value)

    value = property(fset=append)


def world(body):
    """A step with this body, and the state that it may reach."""
    state = {
        "agent": Agent(),
        "box": types.SimpleNamespace(),
        "doubling": Doubling(),
        "history": collections.defaultdict(list),
        "log": [],
        "recent": collections.deque(maxlen=3),
        "last": None,
    }
    tools = {"np": np, "math": math, "json": json, "struct": struct, "functools": functools}
    tools |= {"Report": Report, "Checked": Checked, "inner": fastad.compile(lambda t: t.item())}
    names = (
        state | tools | {"fastad": fastad, "Pair": Pair, "alias": state["log"], "__name__": "step"}
    )
    names["in_box"] = vars(state["box"])
    lines = textwrap.indent(body.replace("; ", "\n"), "    ")
    exec(f"def get(t):\n    return t.item()\ndef step(x):\n    t = x.sum()\n{lines}", names)
    return names["step"], lambda: [names[name] for name in state]


def described(value):
    if isinstance(value, Agent):
        return described([value.last, value.losses, value.stats])
    if isinstance(value, Doubling | Report | types.SimpleNamespace):
        return described(vars(value))
    if isinstance(value, dict):
        return type(value), [(key, described(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return type(value), [described(each) for each in value]
    if isinstance(value, fastad.Tensor | np.ndarray):
        return type(value), str(value.dtype), value.tolist()
    return type(value), value


def compiled_beside_python(body, totals=(3, 1, 4, 1, 50, 9, 2, 60)):
    (plain, expected), (function, found) = world(body), world(body)
    step = fastad.compile(function)
    with warnings.catch_warnings(action="ignore", category=fastad.ReplayWarning):
        for total in totals:
            x = fastad.tensor([total, 0.0])
            assert described(step(x)) == described(plain(x))
            assert described(found()) == described(expected())
    return step


HANDED_ON = [
    "return t.item()",
    "return float(t), float(t.long()), float(t.item())",
    "return t.long().item(), 1, (t > 5).item(), True",
    "return x.tolist(), x.detach().cpu().numpy(), x[:1].item()",
    "t = t.item(); u = t; return {'a': t, 'b': [u, 2.0]}",
    "return {name: each.item() for name, each in {'a': t, 'b': -t}.items()}",
    "return [float(each) for each in x], dict(a=t.item()), Pair(t.item(), second=t)",
    "out = {}; out['a'] = t.item(); out['b'] = (-t).item(); return out",
    "out = []; for each in x:;     out.append(each.item()); return out",
    "a, b = get(t), agent.measure(-t); return b, a",
    "return x.numpy()[0], x[None].numpy()[-1], x[None].numpy().flatten(), x.numpy(force=True)",
    "return float(t.numpy()), x.long().numpy()[0], x[:1].long().numpy().squeeze().item()",
    "log.append(x.numpy().copy()); return x.numpy().tolist()",
    "return Report(t.item(), x.numpy()), inner(t)",
    "with fastad.no_grad():;     return t.item()",
    "try:;     a = t.item(); finally:;     x = x + 1; return a, x",
    "log.append(t.item())",
    "log.append((t.detach(), 'step')); log.append({'n': t.long().item()})",
    "v = t.item(); recent.append(v); return v",
    "recent.append(t.item()); recent.append(-t)",
    "agent.losses.append(float(t)); agent.last = t.detach()",
    "agent.stats['loss'] = t.item(); history['loss'].append(t.item())",
    "box.new = (x * 2).numpy(); agent.last = {'t': t}; log.append(t)",
    "global last; last = t.item()",
    "global log; log += [t.item(), t]; agent.losses += [float(t)]",
]
LOOKED_AT = [
    "v = t.item(); return v if v < 10 else 0.0",
    "v = t.item(); return v, math.sqrt(v)",
    "v = float(t); return v, struct.pack('d', v), json.dumps(v), '%f' % v",
    "return math.sqrt(t), min(t.item(), 10.0)",
    "return max(map(float, [t, 0 * t + 2]))",
    "return max(map(fastad.Tensor.item, [t, 0 * t + 2]))",
    "return max(map(get, [t, 0 * t + 2]))",
    "return sorted([t, 0 * t + 2], key=get)",
    "return {t.item(): 1}",
    "return dict([(t.item(), 1)])",
    "return t.item() or 1.0, float(t.long().item())",
    "both = [t.item(), 2.0]; both.sort(); return both",
    "out = []; same = out; out.append(t.item()); return out, sum(same)",
    "out = {}; out['a'] = t.item(); return out['a'] * 2",
    "v = t.item(); return v, (lambda: v + 1)()",
    "v = t.item(); return v, locals()['v'] + 1",
    "v = t.item(); try:;     raise KeyError; except KeyError:;     return v + 1",
    "v = 0.0; for _ in range(2):;     u = v + 1;     v = t.item(); return u, v",
    "a, b = x.tolist(); return a",
    "a = x.numpy(); return a, a[0] * 2",
    "return x.numpy()[0] * 2, x.numpy().flatten().max(), x.numpy()[1:]",
    "return Checked(t.item(), 0), 2 * inner(t)",
    "log.append(Report(t.item(), 0))",
    "float = math.sqrt; return float(t)",
    "log.append(t.item()); return sum(log)",
    "log.append(t.item()); return len(alias)",
    "log.append(t); return (lambda: len(log))()",
    "global log; log += [t.item()]; return log[-1] + 1",
    "log.append(1); recent.append(1)",
    "doubling.append(t.item())",
    "doubling.value = t.item()",
    "old = agent.last; agent.last = t.item(); return old",
    "agent.last = t.item(); return getattr(agent, 'la' + 'st'.lower()) + 1",
    "agent.last = t.item(); return '{0.last}'.format(agent)",
    "agent.stats['loss'] = t.item(); return sum(agent.stats.values())",
    "agent.stats['loss'] = t.item(); return agent.stats['loss'] + 1",
    "new = type(box)(); new.v = t.item(); return repr(new)",
    "agent.last = (t.item(), math)",
    "doubling.last = t.item(); return doubling.__getstate__()['last'] + 1",
    "box.last = t.item(); return in_box['last'] + 1",
]


@pytest.mark.parametrize("body", HANDED_ON)
def test_a_value_that_is_only_handed_on_replays(body):
    step = compiled_beside_python(body)
    assert step.recordings <= 1 + ("history" in body) and len(step._tapes) == 1


@pytest.mark.parametrize("body", LOOKED_AT)
def test_no_other_use_is_stale(body):
    assert compiled_beside_python(body, (3, 1, 50, 3)).recordings >= 3


def test_a_kept_tensor_still_shares_the_memory_that_python_would_have_it_share():
    w, kept = fastad.zeros(2), types.SimpleNamespace()

    @fastad.compile
    def step(x):
        kept.now, kept.array = w.add_(x).detach(), w.numpy()

    step(fastad.ones(2)), step(fastad.ones(2)), w.add_(1)
    assert kept.now.tolist() == kept.array.tolist() == [3, 3]


def test_a_training_step_of_two_kinds_keeps_a_tape_for_each():
    w, last = fastad.ones((), requires_grad=True), None
    agent = types.SimpleNamespace(losses=[], actor_loss=None)

    @fastad.no_grad()
    def decay(loss):
        w.mul_(0.5)
        return loss.item()

    @fastad.compile(check=False)
    def step(is_full):
        nonlocal last
        agent.losses.append(decay(loss := w * 2))
        last = loss.item()
        if is_full:
            agent.actor_loss = loss.detach()

    for turn in range(12):
        step(turn % 2 == 0)
    assert agent.losses == [2 * 0.5**turn for turn in range(12)] and last == agent.losses[-1]
    assert agent.actor_loss == agent.losses[-2] and step.recordings == 2


def test_check_runs_python_in_place_of_the_replay():
    log = []
    step = fastad.compile(lambda x: log.append(x.sum().item()), check=True)
    for size in range(3):
        step(fastad.full((2,), float(size)))
    assert log == [0, 2, 4] and step.recordings == 1


def test_numbers_from_arrays_replay():
    step = fastad.compile(lambda x, rate: (float(np.sum(x**2)), x.max().item(), (2 * rate).item()))
    for size in range(3):
        assert described(step(np.full(2, float(size)), 0.5)) == described(
            (2.0 * size**2, 1.0 * size, 1.0)
        )
    assert step.recordings == 1


def test_a_counter_soon_runs_eagerly_and_the_warning_shows_the_rewrite():
    agent = types.SimpleNamespace(steps=0)

    @fastad.compile
    def step(x):
        agent.steps += 1
        return x * agent.steps

    with pytest.warns(fastad.ReplayWarning, match=r"agent.steps.add_\(1\)") as caught:
        assert [step(fastad.ones(())).item() for _ in range(99)] == [*range(1, 100)]
    assert len(caught) == 1 and step.recordings == 5


def test_a_step_replays_once_its_warm_up_is_over():
    agent = types.SimpleNamespace(steps=0)

    @fastad.compile
    def step(x):
        agent.steps = min(agent.steps + 1, 10)
        return x * agent.steps

    assert [step(fastad.ones(())).item() for _ in range(40)][9:] == [10] * 31
    assert len(step._tapes) == 1


def test_a_new_list_for_each_epoch_needs_no_new_tape():
    @fastad.compile
    def step(x):
        losses.append(x.item())

    for epoch in range(3):
        losses = []
        step(fastad.tensor(epoch + 0.5)), step(fastad.tensor(1.0))
        assert losses == [epoch + 0.5, 1]
    assert step.recordings == 1
    losses = Doubling()
    step(fastad.tensor(1.0))
    assert losses.seen == [2]
