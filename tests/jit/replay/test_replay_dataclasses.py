"""A dataclass is a container in `compile` and `record`, unless the function needs the instance."""

import dataclasses
import functools
import math
import pickle
from collections import deque
from dataclasses import InitVar, dataclass, field, replace

import numpy as np
import pytest

import fastad
from fastad import func, nn

X = np.array([0.5, -1.0, 2.0])


@dataclass
class Line:
    w: np.ndarray
    b: float = 0.5
    power: int = 1

    def predict(self, x):
        return (self.w * x + self.b) ** self.power


@dataclass(frozen=True)
class Config:
    rate: float = 0.5


DEFAULT = Config()


def total(line, x):
    return np.sum(line.predict(x))


def lines(count=3):
    return [Line(X + i, 0.25 * i) for i in range(count)]


def assert_as_python(f, calls, recordings, **options):
    compiled = fastad.compile(f, **options)
    for args in calls:
        np.testing.assert_allclose(compiled(*args), f(*args), rtol=1e-12)
    assert compiled.recordings == recordings


# As containers


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("option", ["eq", "frozen", "slots", "kw_only"])
def test_fresh_instances_replay_and_are_rebuilt(option, check):
    made = []

    @dataclass(**{option: True})
    class State:
        x: np.ndarray
        t: float
        seed: InitVar[int] = 0
        name: str = field(init=False)

        def __post_init__(self, seed):
            assert isinstance(self.t, float)
            object.__setattr__(self, "name", "state")
            made.append(self)

    gradient = fastad.compile(fastad.grad(lambda s: np.sum(s.x**2) * s.t), check=check)
    for i in range(1, 4):
        found = gradient(State(x=X * i, t=float(i)))
        assert type(found) is State and type(found.x) is np.ndarray and found.name is None
        np.testing.assert_allclose(found.x, 2 * X * i * i)
        assert found.t == np.sum((X * i) ** 2)
    assert gradient.recordings == 1 and len(made) == 3


def test_a_state_that_is_fed_back_records_once():
    step = fastad.compile(lambda line: replace(line, w=line.w * 2, b=line.b + 1))
    line = Line(X)
    for _ in range(3):
        line = step(line)
    assert type(line.b) is float and (line.b, line.power) == (3.5, 1) and step.recordings == 1
    np.testing.assert_array_equal(line.w, 8 * X)


def test_nesting_methods_and_settings():
    @dataclass
    class Model:
        layers: list
        options: dict

        def __call__(self, x):
            return sum(each.predict(x) for each in self.layers) * self.options["config"].rate

    calls = [(Model(lines(), {"config": Config(rate)}), X) for rate in (1.0, 2.0)]
    calls.append((Model([*lines(2), Line(X, power=2)], {"config": Config()}), X))
    assert_as_python(lambda model, x: model(x), calls, 2)


def test_arrays_in_fields_keep_numpys_meaning():
    calls = [(X, each) for each in lines()]
    assert_as_python(lambda x, line: x * line.w.std() + line.w.max(0), calls, 1)


def test_tensors_in_fields_get_gradients():
    loss = fastad.compile(lambda line: (line.w.exp() * line.b).sum())
    for scale in 1.0, 2.0:
        w = fastad.tensor(X * scale, requires_grad=True)
        loss(Line(w, scale)).backward()
        np.testing.assert_allclose(w.grad, np.exp(X * scale) * scale)
    assert loss.recordings == 1


def test_a_class_attribute_is_watched():
    @dataclass
    class Scaled:
        w: np.ndarray
        factor = 2

        @property
        def value(self):
            return self.w * self.factor

    f, shadowed = fastad.compile(lambda scaled: scaled.value), Scaled(X)
    shadowed.factor = 5
    assert f(Scaled(X))[2] == 4
    Scaled.factor = 3
    assert f(Scaled(X))[2] == 6 and f(shadowed)[2] == 10


def test_an_object_in_a_field_is_watched():
    layer = nn.Dropout(1.0)
    f = fastad.compile(lambda line: line.b(line.w))
    assert not f(Line(X, layer)).any()
    layer.eval()
    np.testing.assert_array_equal(f(Line(X, layer)), X)


@pytest.mark.parametrize("entry", [1.0, "text", X, fastad.ones(2)])
def test_a_field_that_no_code_names_may_change(entry):
    @dataclass
    class Trainer:
        epoch: int
        history: list
        rate: float
        recent: deque = field(default_factory=deque)
        batches: object = iter(range(3))
        labels: object = field(default_factory=lambda: np.array(["a", "b"]))

    f, trainer = fastad.compile(lambda x, trainer: x * trainer.rate), Trainer(0, [entry], 1.0)
    for trainer.epoch in range(4):
        trainer.history.append(entry)
        trainer.recent.append(entry)
        trainer.rate = 1.0 + trainer.epoch
        assert f(2.0, trainer) == 2 * trainer.rate
    assert f.recordings == 1


@pytest.mark.parametrize(
    "read",
    [
        lambda line: dataclasses.astuple(line)[2],
        lambda line: vars(line)["pow" + "er"],
        lambda line: getattr(line, "".join(["pow", "er"])),
        lambda line: int(repr(line)[-2]),
    ],
)
def test_a_field_that_is_read_by_reflection_counts(read):
    calls = [(X, Line(None, None, power)) for power in (1, 2, 1)]
    assert_as_python(lambda x, line: x * read(line), calls, 2)


def test_a_captured_dataclass_that_only_a_transform_reads_is_watched():
    line = Line(X.copy())
    f = fastad.compile(lambda x: x * func.ravel(line)[0].sum())
    assert f(1.0) == 2
    line.b = 1.5
    assert f(1.0) == 3
    line.w[:] = 0
    assert f(1.0) == 1.5


def test_one_instance_given_twice():
    first, second = lines(2)
    calls = [(first, second), (first, first), (second, second), (second, first)]
    assert_as_python(lambda a, b: a.w * b.b + (a is b), calls, 2)


def test_a_tape_gives_gradients_in_a_dataclass():
    tape = fastad.record(total, Line(X), X)
    for each in tape, pickle.loads(pickle.dumps(tape)):
        assert each.forward(Line(2 * X, 1.0), X) == 13.5
        line, x = each.backward()
        assert type(line) is Line and line.b == 3 and line.power is None
        np.testing.assert_array_equal([line.w, x], [X, 2 * X])
    with pytest.raises(fastad.GuardError, match=r"line\.power"):
        tape.forward(Line(X, power=2), X)


def test_native_names_a_dataclass_that_it_cannot_take():
    with pytest.raises(TypeError, match="an argument is a Line"):
        fastad.compile(lambda line: line.w).native(Line(X))
    with pytest.raises(fastad.ReplayError, match="a result is a Line"):
        fastad.compile(Line).native(X)


# As in Python


def test_assignments_reach_the_callers_instance():
    @fastad.compile
    def step(line):
        line.w = line.w * 2
        line.b += 1
        line.power += 1
        line.history = [*getattr(line, "history", []), line.b]
        return line

    line = Line(X)
    with pytest.warns(fastad.ReplayWarning, match="dataclass among its arguments"):
        assert all(step(line) is line for _ in range(40))
    assert (type(line.w), type(line.b), line.b, line.power) == (np.ndarray, float, 40.5, 41)
    assert line.history == [1.5 + i for i in range(40)] and type(line.history[-1]) is float
    np.testing.assert_array_equal(line.w, X * 2.0**40)


def test_a_write_to_an_array_in_a_field_replays():
    @fastad.compile
    def double(line):
        line.w *= 2

    line = Line(w := X.copy())
    for _ in range(3):
        double(line)
    assert line.w is w and w[0] == 4 and double.recordings == 1


def test_results_keep_their_types():
    weight = fastad.ones(3, dtype=fastad.float64)
    f = fastad.compile(lambda x, line: (x * 2, line.w * 2, line.b * 2, line, DEFAULT))
    for line in lines():
        results = f(weight, line)
        assert list(map(type, results[:3])) == [fastad.Tensor, np.ndarray, float]
        assert results[2] == line.b * 2 and results[3] is line and results[4] is DEFAULT
    assert f.recordings == 1
    assert type(fastad.compile(lambda x, line: x * line.w)(X, Line(weight))) is np.ndarray
    assert type(fastad.compile(lambda config: weight * config.rate)(Config())) is fastad.Tensor


def test_numpy_on_a_float_field_gives_no_tensor():
    assert type(fastad.compile(lambda config: np.exp(config.rate))(Config())) is np.ndarray


def test_an_instance_that_the_function_also_names():
    def scale(config):
        return 10 if config is DEFAULT else config.rate

    calls = [(X, Config()), (X, DEFAULT), (X, Config(2.0)), (X, DEFAULT)]
    assert_as_python(lambda x, config: x * scale(config), calls, 2)
    assert_as_python(lambda x, config: x * scale(config), calls[::-1], 2)
    assert (
        fastad.record(lambda x, config: x * scale(config), 1.0, DEFAULT).forward(2.0, DEFAULT) == 20
    )


def test_an_instance_that_is_changed_by_another_name():
    line = Line(X)

    def f(given):
        line.b += 1
        return given.b

    assert fastad.compile(f)(line) == 1.5


@functools.cache
def grid(config):
    return np.arange(3) * config.rate


@pytest.mark.parametrize(
    "use",
    [
        lambda config: 2 if isinstance(config.rate, float) else 3,
        lambda config, table={Config(): 2}: table.get(config, 3),
        lambda config, table={0.5: 2}: table.get(config.rate, 3),
        lambda config: {0.5: 2}.get(config.rate, 3),
        lambda config: float.hex(config.rate).count("0"),
        lambda config: 2 + hasattr(config.rate, "shape"),
        lambda config: 2 + (config.rate in {0.5, 0.7}),
        lambda config: float(f"{config.rate:.1f}") + len(str(config.rate)),
        lambda config: math.exp(config.rate),
        grid,
    ],
)
def test_code_that_needs_plain_values_gets_them(use):
    f, config = fastad.compile(lambda x, config: x * use(config)), Config()
    for _ in range(40):
        np.testing.assert_allclose(f(X, config), X * use(config))
    assert f.recordings <= 3
    np.testing.assert_allclose(f(X, Config(2.0)), X * use(Config(2.0)))


def test_a_cache_keeps_no_tensor_for_a_dataclass():
    config = Config(0.125)
    fastad.compile(lambda x, config: x * grid(config))(X, config)
    assert type(grid(config)) is np.ndarray


def test_a_float_argument_is_found_in_a_dict():
    f = fastad.compile(lambda x, rate: x * {0.5: 2}.get(rate, 3) * len({*x}))
    assert [f(np.ones(2), rate)[0] for rate in (0.5, 0.7, 0.5)] == [2, 3, 2]


def test_what_was_done_before_an_error_happens_once():
    w, drawn = fastad.ones(1, requires_grad=True), fastad.zeros(1)

    def step(line):
        drawn.add_(fastad.rand(1))
        (2 * w).sum().backward()
        line.power += 1
        return float.hex(line.b)

    line = Line(X)
    fastad.manual_seed(0)
    assert fastad.compile(step)(line) == float.hex(0.5)
    fastad.manual_seed(0)
    assert (drawn, w.grad, line.power) == (fastad.rand(1), 2, 2)


def test_an_error_after_a_change_that_cannot_be_undone_says_so():
    log = []
    f = fastad.compile(lambda config: log.append(1) or float.hex(config.rate))
    with pytest.raises(TypeError, match="`Config` arrived as tensors"):
        f(Config())
    assert log == [1] and f(Config()) == float.hex(0.5)


def test_an_error_of_the_functions_own_changes_nothing():
    f = fastad.compile(lambda line: line.w.exp()[line.power])
    with pytest.raises(IndexError):
        f(Line(X, power=5))
    assert [f(each) for each in lines()] == pytest.approx(np.exp(np.arange(3) - 1))
    assert f.recordings == 1


def test_a_dataclass_given_to_a_function_of_numpy_code():
    class Scale(fastad.autograd.Function):
        @staticmethod
        def forward(ctx, x, line):
            return fastad.tensor(x.numpy() * line.b**line.power)

    f, line = fastad.compile(lambda x, line: Scale.apply(x, line)), Line(X)
    assert [f(2.0, line) for _ in range(3)] == [1, 1, 1] and f.recordings == 2
    assert f(2.0, Line(X, 3.0, 2)) == 18


def test_a_cycle_a_module_and_a_descriptor_are_matched_by_identity():
    class Doubled:
        def __get__(self, instance, owner):
            return 1.0 if instance is None else 2 * vars(instance)["b"]

        def __set__(self, instance, value):
            vars(instance)["b"] = value

    @dataclass
    class Described:
        b: float = Doubled()

    @dataclass(eq=False)
    class Layer(nn.Module):
        b: float

        def __post_init__(self):
            super().__init__()

    cyclic = Line([])
    cyclic.w.append(Line(cyclic))
    for instance in cyclic, Described(), Layer(2.0):
        assert_as_python(lambda x, given: x * given.b, [(X, instance)] * 3, 1)
