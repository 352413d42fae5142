"""Whatever a function reads besides its arguments is read live, or recorded again."""

import array
import collections
import contextlib
import contextvars
import dataclasses
import enum
import functools
import operator
import sys
import types
import weakref

import numpy as np
import pytest
from replay_checks import assert_close, assert_follows, tensor, vector

import fastad

SCALE = 2.0


def scaled(x):
    return x * SCALE


def passing_on(function):
    return lambda *args: function(*args)


@contextlib.contextmanager
def present_scale():
    yield SCALE


def through_a_context(x):
    with present_scale() as scale:
        return x * scale


class Constructed:
    def __init__(self):
        self.scale = SCALE


dispatching = functools.singledispatch(lambda x: None)
dispatching.register(fastad.Tensor, scaled)


class Settings(type):
    scale = property(lambda cls: SCALE)


class Configured(metaclass=Settings):
    pass


READERS_OF_A_GLOBAL = {
    "directly": scaled,
    "helper": lambda x: scaled(x) + 1,
    "comprehension": lambda x: sum([x * SCALE for _ in range(2)]),
    "decorator": passing_on(scaled),
    "no_grad": fastad.no_grad(scaled),
    "grad": fastad.grad(lambda x: scaled(x).sum()),
    "partial": functools.partial(lambda f, x: f(x), scaled),
    "default": lambda x, f=scaled: f(x),
    "table": lambda x, table={"f": [scaled]}: table["f"][0](x),
    "context": through_a_context,
    "constructor": lambda x: x * Constructed().scale,
    "library object": lambda x, f=np.vectorize(scaled): x * f(1.0),  # noqa: B008
    "singledispatch": dispatching,
    "metaclass": lambda x: x * Configured.scale,
    "globals": lambda x: x * globals()["SCALE"],
}


@pytest.mark.parametrize("name", READERS_OF_A_GLOBAL)
def test_a_global_is_watched(name, monkeypatch):
    assert_follows(READERS_OF_A_GLOBAL[name], lambda: monkeypatch.setitem(globals(), "SCALE", 3), 2)


def test_closures_defaults_and_code_are_watched():
    scale = 2

    def f(x, a=2, *, b=2):
        return x * scale * a * b * getattr(f, "extra", 1)

    def rebind():
        nonlocal scale
        scale = 3

    assert_follows(f, rebind, 2)
    assert_follows(f, lambda: setattr(f, "__defaults__", (3,)), 2)
    assert_follows(f, lambda: f.__kwdefaults__.update(b=3), 2)
    assert_follows(f, lambda: setattr(f, "extra", 3), 2)
    assert_follows(g := lambda x: x * 2, lambda: setattr(g, "__code__", scaled_by_3.__code__), 2)


def test_an_attribute_of_a_compiled_function_is_watched():
    inner = fastad.compile(scaled)
    inner.offset = 1
    assert_follows(lambda x: inner(x) + inner.offset, lambda: setattr(inner, "offset", 2), 2)


def scaled_by_3(x):
    return x * 3


def test_a_deleted_variable_raises_as_in_python(monkeypatch):
    f = fastad.compile(scaled)
    f(1.0)
    monkeypatch.delitem(globals(), "SCALE")
    with pytest.raises(NameError):
        f(1.0)


def test_state_is_compared_by_type_and_bits():
    values, state = [1, True, 1.0, 0.0, -0.0, float("nan"), np.float32(1), (1,), (True,)], {}
    f = fastad.compile(lambda: repr(state["value"]))
    for value in values + values:
        state["value"] = value * 1 if type(value) is float else value  # equal, but not identical
        assert f() == repr(value)
    assert f.recordings == len(values)


def holders():
    class Plain:
        def __init__(self):
            self.beta = 2

    class Slotted:
        __slots__ = ("beta",)
        __init__ = Plain.__init__

    class Shared:
        beta = 2

    class Inheriting(Shared):
        pass

    class Computed:
        _beta = 2
        beta = property(lambda self: self._beta, lambda self, value: setattr(self, "_beta", value))

    class Forwarding:
        def __init__(self):
            vars(self)["table"] = {"beta": 2}

        def __getattr__(self, name):
            try:
                return self.table[name]
            except KeyError:
                raise AttributeError(name) from None

        def __setattr__(self, name, value):
            self.table[name] = value

    class AttributeDict(dict):
        __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    fields = [("beta", int, 2)]
    module = types.ModuleType("settings")
    module.beta = 2
    return {
        **{kind.__name__: kind() for kind in (Plain, Slotted, Inheriting, Computed, Forwarding)},
        "class": Inheriting,
        "dict": AttributeDict(beta=2),
        "dataclass": dataclasses.make_dataclass("Config", fields)(),
        "slotted dataclass": dataclasses.make_dataclass("Config", fields, slots=True)(),
        "namespace": types.SimpleNamespace(beta=2),
        "module": module,
    }


@pytest.mark.parametrize("how", ["captured", "argument", "getattr"])
@pytest.mark.parametrize("kind", holders())
def test_an_attribute_is_watched(kind, how):
    holder, name = holders()[kind], "beta"
    function, *others = {
        "captured": [lambda x: x * holder.beta],
        "argument": [lambda x, holder: x * holder.beta, holder],
        "getattr": [lambda x: x * getattr(holder, name)],
    }[how]
    assert_follows(function, lambda: setattr(holder, "beta", 3), 2, *others)


def test_a_new_attribute_is_noticed():
    holder, name = types.SimpleNamespace(), "beta"
    assert_follows(lambda x: x * getattr(holder, name, 1), lambda: setattr(holder, name, 3), 2)


def test_methods_of_any_class_in_the_hierarchy_are_watched():
    class Base:
        offset = 1

        def __call__(self, x):
            return self.forward(x)

        def forward(self, x):
            return x + self.shift()

        @classmethod
        def shift(cls):
            return cls.offset

    class Model(Base):
        training = True

        def forward(self, x):
            return super().forward(x) * (2 if self.training else 1)

    model = Model()
    assert_follows(model, lambda: setattr(model, "training", False), 2)
    assert_follows(model.forward, lambda: setattr(Base, "offset", 2), 2)
    assert_follows(model, lambda: setattr(Model, "shift", staticmethod(lambda: 7)), 2)
    assert_follows(model, lambda: setattr(model, "forward", lambda x: x * 5), 2)
    assert_follows(model, lambda: setattr(Base, "__call__", lambda self, x: x), 2)


def test_a_method_that_only_a_library_calls_is_watched():
    class Constant(np.polynomial.Polynomial):
        def _val(self, x, coefficients):
            return self.level

    constant = Constant([0])
    constant.level = 2.0
    assert_follows(lambda x: x * constant(0.0), lambda: setattr(constant, "level", 3.0), 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [2],
        lambda: [2] * 20,
        lambda: {0: 2},
        lambda: collections.defaultdict(int, {0: 2}),
        lambda: collections.deque([2]),
        lambda: collections.UserDict({0: 2}),
        lambda: type("Table", (collections.UserDict,), {})({0: 2}),
        lambda: collections.ChainMap({0: 2}),
        lambda: array.array("d", [2]),
        lambda: np.array([2.0]),
        lambda: np.array([2.0], object),
    ],
)
def test_an_item_is_watched(make):
    items = make()
    assert_follows(lambda x: x * items[0], lambda: items.__setitem__(0, 3), 2)


def test_containers_are_watched_as_wholes():
    layers, flags, config = [scaled], set(), {"optimiser": {"rate": 2}}
    view = types.MappingProxyType(config)
    assert_follows(lambda x: sum(f(x) for f in layers), lambda: layers.append(scaled), 2)
    assert_follows(lambda x: x * ("on" in flags), lambda: flags.add("on"), 2)
    assert_follows(lambda x: x * config.get("k", 1), lambda: config.update(k=2), 2)
    assert_follows(lambda x: x * view["k"], lambda: config.update(k=3), 2)
    rates = config["optimiser"]
    assert_follows(lambda x: x * config["optimiser"]["rate"], lambda: rates.update(rate=3), 2)


def test_indirect_references_are_followed():
    holder, variable = holders()["Plain"], contextvars.ContextVar("scale", default=2)
    reference, proxy = weakref.ref(holder), weakref.proxy(holder)
    assert_follows(lambda x: x * reference().beta, lambda: setattr(holder, "beta", 3), 2)
    assert_follows(lambda x: x * proxy.beta, lambda: setattr(holder, "beta", 4), 2)
    beta, values = operator.attrgetter("beta"), vars(holder).values()
    assert_follows(lambda x: x * beta(holder), lambda: setattr(holder, "beta", 5), 2)
    assert_follows(lambda x: x * sum(values), lambda: setattr(holder, "beta", 6), 2)
    assert_follows(lambda x: x * variable.get(), lambda: variable.set(3), 2)


def test_a_dataclass_field_counts_only_if_it_is_named_or_compared():
    @dataclasses.dataclass
    class Config:
        rate: int = 2
        epoch: int = 0

    config, default = Config(), Config()
    assert_follows(lambda x: x * (config == default), lambda: setattr(config, "epoch", 1), 2)
    f = fastad.compile(lambda x: x * config.rate)
    for config.epoch in range(3):
        assert f(1.0) == 2
    assert f.recordings == 1


def test_an_enum_is_a_value():
    kind = enum.Enum("Kind", "ONE TWO")
    state = [kind.ONE]
    assert_follows(lambda x: x * state[0].value, lambda: state.insert(0, kind.TWO), 2)


def test_a_module_imported_by_the_first_call_is_watched(tmp_path, monkeypatch):
    (tmp_path / "lazy_settings.py").write_text("RATE = 2\ndef rate(): return RATE\n")
    monkeypatch.syspath_prepend(tmp_path)

    @fastad.compile
    def f(x):
        from lazy_settings import rate

        return x * rate()

    assert f(1.0) == 2
    module = sys.modules["lazy_settings"]
    module.RATE = 3
    assert (f(1.0), f(2.0), f.recordings) == (3, 6, 2)
    del sys.modules["lazy_settings"]


def test_state_that_the_function_does_not_name_may_change():
    config, holder = {"rate": 2, "epoch": 0}, types.SimpleNamespace(beta=2, losses=[])
    f = fastad.compile(lambda x: x * config["rate"] * holder.beta)
    for config["epoch"] in range(3):
        holder.losses.append(f(1.0))
    assert (holder.losses, f.recordings) == ([4, 4, 4], 1)


def test_a_model_that_walks_its_attributes_may_hold_its_own_compiled_step():
    class Model:
        def __init__(self):
            self.weight, self.step = tensor(), fastad.compile(self.forward)

        def forward(self, x):
            return x * sum(each for each in vars(self).values() if fastad.is_tensor(each))

    model = Model()
    for _ in range(3):
        assert_close(model.step(2.0), 2 * vector())
    assert model.step.recordings == 1


@pytest.mark.parametrize("size", [3, 30_000])
@pytest.mark.parametrize("make", [vector, tensor])
def test_captured_values_and_views_of_them_are_read_live(make, size):
    data = make(0, size)
    view = data[:3]
    for f in (lambda x: x * data[:3], lambda x: view * x, lambda x: x * data.reshape(3, -1).T[0]):
        assert_follows(f, lambda: data.__setitem__(0, data[0] + 1), 1)


def test_a_tensor_over_numpy_memory_is_read_live():
    data = vector()
    shared = fastad.from_numpy(data)
    assert_follows(lambda x: x * shared, lambda: data.fill(3), 1)
    assert_follows(lambda x: x * fastad.tensor(data), lambda: data.fill(4), 1)
    assert_follows(lambda x: x * np.asarray(data) + np.ones(1), lambda: data.fill(5), 1)


def test_a_rebound_tensor_or_array_is_recorded_again():
    holder = types.SimpleNamespace(weight=tensor())
    for new in (tensor(1), vector(2), vector(3)):
        assert_follows(lambda x: x * holder.weight, lambda n=new: setattr(holder, "weight", n), 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda y: lambda x: x * np.sqrt(y),
        lambda y: lambda x: x * y.sum(),
        lambda y: lambda x: y * x + (1 - y) * x.log(),
        lambda y: lambda x: x * y - y.mean(),
        lambda y: lambda x: x * y - np.mean(y),
        lambda y: lambda x: x * y - y[0],
        lambda y: lambda x: x * y - max(y),
        lambda y: lambda x, t=fastad.from_numpy(y): x * t - float(y @ y),  # noqa: B008
    ],
)
def test_an_array_that_numpy_computed_with_is_watched(make):
    y = vector()
    assert_follows(make(y), lambda: y.fill(3), 2)


def test_an_array_that_numpy_reads_and_the_tape_writes_is_watched():
    y = np.ones(3)
    f = fastad.compile(lambda x: x.add_(y.sum()))
    for _ in range(3):
        f(y)
    assert y.tolist() == [64, 64, 64]


def test_a_numpy_write_that_changed_nothing_at_first_is_not_skipped():
    scratch = np.ones(3)

    @fastad.compile
    def f(x):
        scratch[:] = 1
        return x * scratch

    f(2.0)
    scratch[0] = 4
    assert (f(2.0).tolist(), scratch[0]) == ([2, 2, 2], 1)


def test_a_temporary_array_may_be_refilled():
    @fastad.compile
    def f(x):
        scratch = np.empty(3)
        for i in range(3):
            scratch[:] = i
            x = x * 2 + scratch + np.full(3, 10.0 * i)
        return x

    for seed in range(2):
        assert_close(f(vector(seed)), 8 * vector(seed) + 44)
    assert f.recordings == 1


def test_a_recording_that_changes_state_is_not_kept():
    holder, log, counts, numbers = types.SimpleNamespace(n=0), [], np.zeros(1), iter(range(9))

    def count(x):
        holder.n += 1
        return x

    def count_in_numpy(x):
        counts[0] += 1
        return x

    for function in (count, count_in_numpy, lambda x: log.append(1), lambda x: next(numbers)):
        f = fastad.compile(function)
        for _ in range(3):
            f(1.0)
        assert f.recordings == 3
        assert "0 tapes kept" in f.explain()
    assert (holder.n, counts[0], len(log), next(numbers)) == (3, 3, 3, 3)


def test_a_change_to_a_list_argument_happens_on_every_call():
    f, items = fastad.compile(lambda items: items.__setitem__(0, items[0] + 1)), [np.zeros(1)]
    for _ in range(3):
        f(items)
    assert items[0].tolist() == [3]


def test_lazy_initialisation_costs_one_recording():
    class Model:
        @functools.cached_property
        def weight(self):
            return fastad.ones(3)

    model = Model()
    f = fastad.compile(lambda x: x * model.weight)
    for seed in range(4):
        assert_close(f(vector(seed)), vector(seed))
    assert f.recordings == 2


def test_print_runs_only_while_recording(capsys):
    f = fastad.compile(lambda x: print("x is", x, f"{x:.1f}"))
    for x in (1.0, 2.0):
        f(x)
    assert (capsys.readouterr().out.count("x is"), f.recordings) == (1, 1)


@pytest.mark.parametrize(
    "numpy_part",
    [
        "(a**2).sum()",
        "(a * scale).sum()",
        "(a.T @ a).sum()",
        "(1 / a[0]).sum()",
        "(a[1:] - a[:-1]).sum()",
        "a.T[:, 0].std()",
        "a[[0, 1]] @ x",
        "a[rows] @ x",
        "len([each for each in b if each > 2])",
    ],
)
def test_numpy_arithmetic_on_an_array_that_is_also_read_live(numpy_part):
    a, b = vector(size=12).reshape(4, 3), vector()
    names = {"a": a, "b": b, "scale": 2.0, "rows": np.array([0, 1])}
    function = eval(f"lambda x: (a @ (x * b)).sum() + {numpy_part}", names)
    assert_follows(function, lambda: (a.__imul__(a), b.__iadd__(2)), 2)


def test_arithmetic_between_a_captured_array_and_a_captured_tensor_stays_live():
    a, w = vector(size=12).reshape(4, 3), tensor()
    assert_follows(lambda x: (a @ w * 2 + a[:, 0] * w[0]) * x[0], lambda: a.__imul__(a), 1)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_a_lazily_imported_module_is_watched(tmp_path, monkeypatch):
    (tmp_path / "late_settings.py").write_text("RATE = 2")
    monkeypatch.syspath_prepend(tmp_path)
    exec("lazy import late_settings\ndef f(x): return x * late_settings.RATE", names := {})
    f = fastad.compile(names["f"])
    assert f(1.0) == f(1.0) == 2
    sys.modules.pop("late_settings").RATE = 3
    assert (f(1.0), f(2.0), f.recordings) == (3, 6, 3)
