"""The code that ran is watched, wherever it lives and however it was reached."""

import configparser
import copy
import cProfile
import ctypes
import dataclasses
import functools
import io
import logging
import pdb
import random
import site
import sys
import tempfile
import textwrap
import types
import typing
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.interpolate
import scipy.stats
from replay_checks import assert_close, assert_follows, vector, watched_files

import fastad
from fastad import nn
from fastad.jit.state.packages import Origin, origin_of

X = vector()
LIBRARY = """
from fastad import nn

SCALE = 2

class Tempered(nn.Module):
    temperature = 1.0
    def forward(self, x): return x / self.temperature

class Warmup(nn.Module):
    calls = 0
    def forward(self, x):
        self.calls += 1
        return x * self.calls

def scaled(x): return x * SCALE
def loss(x, options): return x * options.scale
def by_name(x, holder, name): return x * getattr(holder.options, name)
def by_path(holder, path):
    for name in path.split("."): holder = getattr(holder, name)
    return holder
def scaling(table): return lambda x: x * table["scale"]
"""


@pytest.fixture
def library(monkeypatch):
    """A module that looks as if pip had installed it."""
    module = types.ModuleType("some_library")
    module.__file__ = str(Path(site.getsitepackages()[0], "some_library.py"))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(compile(LIBRARY, module.__file__, "exec"), vars(module))
    assert origin_of(vars(module)) is Origin.INSTALLED
    return module


def test_the_data_of_an_installed_package(library):
    layer, options, table = library.Tempered(), types.SimpleNamespace(scale=2), {"scale": 2}
    holder, closure = types.SimpleNamespace(options=options), library.scaling(table)
    assert_follows(lambda x: layer(x), lambda: setattr(library.Tempered, "temperature", 4), 2)
    assert_follows(lambda x: layer(x), lambda: setattr(layer, "temperature", 0.5), 2)
    assert_follows(lambda x: library.scaled(x), lambda: setattr(library, "SCALE", 3), 2)
    assert_follows(lambda x: library.loss(x, options), lambda: setattr(options, "scale", 3), 2)
    by_name = functools.partial(library.by_name, holder=holder, name="scale")
    assert_follows(lambda x: by_name(x), lambda: setattr(options, "scale", 4), 2)
    assert_follows(lambda x: closure(x), lambda: table.update(scale=3), 2)


def test_names_that_are_in_strings(library):
    inner, layer, name = types.SimpleNamespace(rate=2), library.Tempered(), "SCALE"
    outer = types.SimpleNamespace(a=types.SimpleNamespace(b=types.SimpleNamespace(c=inner)))
    get = functools.partial(getattr, inner)
    for function, holder, changed in [
        (lambda x: x * library.by_path(outer, "a.b.c.rate"), inner, "rate"),
        (lambda x: x * library.by_path(layer, "temperature"), library.Tempered, "temperature"),
        (lambda x: x * getattr(library, name), library, name),
        (lambda x: x * get("rate"), inner, "rate"),
    ]:
        value = getattr(holder, changed) + 1
        assert_follows(function, functools.partial(setattr, holder, changed, value), 2)


def test_an_installed_method_that_runs_in_another_thread(library):
    layer = library.Tempered()
    layer.temperature = 2.0
    with ThreadPoolExecutor(1) as pool:
        change = functools.partial(setattr, layer, "temperature", 4.0)
        assert_follows(lambda x: x * pool.submit(layer.forward, 1).result(), change, 2)


def test_the_state_of_a_descriptor():
    class Setting:
        def __get__(self, instance, owner):
            return self.value

    class Model:
        rate = setting = Setting()
        setting.value = 2
        scaled = functools.partialmethod(lambda self, by, x: x * by[0], [2])

    model, members = Model(), vars(Model)
    assert_follows(lambda x: x * model.rate, lambda: setattr(members["rate"], "value", 3), 2)
    assert_follows(lambda x: model.scaled(x), lambda: members["scaled"].args[0].insert(0, 3), 2)


def test_one_piece_of_code_with_two_sets_of_globals():
    code = eval("lambda x: x * scale").__code__
    first, second = (types.FunctionType(code, {"scale": scale}) for scale in (2, 3))
    assert_follows(lambda x: first(x) + second(x), lambda: second.__globals__.update(scale=4), 2)


def test_a_number_of_ctypes_and_the_class_of_an_array():
    class Quantity(np.ndarray):
        unit = 2

    number, array = ctypes.c_double(2), np.ones(1).view(Quantity)
    assert_follows(lambda x: x * number.value, lambda: setattr(number, "value", 3), 2)
    assert_follows(lambda x: x * array.unit, lambda: setattr(Quantity, "unit", 3), 2)


def test_an_object_of_the_standard_library_that_fastad_calls():
    line = np.poly1d([1.0, 2])
    f = fastad.compile(line)
    assert f(2.0) == 4
    line[0] = 3
    assert f(2.0) == 5


def test_the_tables_of_pandas():
    pd = pytest.importorskip("pandas")
    table, series = pd.DataFrame({"a": X, "b": 2 * X}), pd.Series({"a": 1.0, "b": 2.0})
    table["a"].mean(), series["a"]
    for function, change in [
        (lambda x: x * table["a"].to_numpy(), lambda: table.loc.__setitem__((0, "a"), 9)),
        (lambda x: x * table.b.mean(), lambda: table.__setitem__("b", X)),
        (lambda x: x * series["a"], lambda: setattr(series, "index", ["b", "a"])),
    ]:
        function(X)  # which fills pandas' caches
        f = fastad.compile(function)
        for _ in range(6):
            assert_close(f(X), function(X))
        assert f.recordings <= 2
        change()
        assert_close(f(X), function(X))


def test_a_temporary_files_name_is_no_draw(monkeypatch):
    monkeypatch.setattr(tempfile, "_name_sequence", None)
    f = fastad.compile(lambda x: (tempfile.mktemp(), 2 * x)[1], strict=True)
    assert ([f(1.0) for _ in range(3)], f.recordings) == ([2] * 3, 1)


def test_an_import_that_evaluates_code(tmp_path, monkeypatch):
    (tmp_path / "evaluates.py").write_text("RATE = eval('2', {})")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert fastad.compile(lambda x: x * __import__("evaluates").RATE)(1.0) == 2
    finally:
        sys.modules.pop("evaluates", None)


def test_an_installed_model_that_counts_its_calls(library):
    layer = library.Warmup()
    step = fastad.compile(lambda x: layer(x))
    assert [step(1.0) for _ in range(4)] == [1, 2, 3, 4]


def test_a_librarys_reflection_opens_only_what_it_is_given():
    holder = types.SimpleNamespace(level=0.975, losses=[])
    f = fastad.compile(lambda x: x * scipy.stats.norm.ppf(holder.level))
    for _ in range(6):
        holder.losses.append(f(1.0))
    assert f.recordings <= 2  # the first may import or cache something
    assert_follows(f.__wrapped__, lambda: setattr(holder, "level", 0.9), 2)


def test_objects_of_scipy_numpy_and_the_standard_library():
    frozen, line, parser = scipy.stats.norm(loc=1), np.poly1d([1.0, 2]), configparser.ConfigParser()
    spline = scipy.interpolate.interp1d([0, 1], np.array([1.0, 2]), copy=False)
    parser.read_dict({"model": {"scale": 2}})
    frozen.mean(), spline(0.5)
    assert_follows(lambda x: x * frozen.mean(), lambda: frozen.kwds.update(loc=2), 2)
    assert_follows(lambda x: x * float(spline(0.5)), lambda: spline.y.fill(3), 2)
    assert_follows(lambda x: x * line(1.0), lambda: line.__setitem__(0, 5), 2)
    change = functools.partial(parser.set, "model", "scale", "3")
    assert_follows(lambda x: x * parser.getint("model", "scale"), change, 2)


def test_a_package_that_pip_put_in_any_folder_is_installed(tmp_path):
    (record := tmp_path / "theirs-1.0.dist-info").mkdir()
    (record / "RECORD").write_text("theirs/__init__.py,,\ntheirs/inner.py,,\n")
    theirs = {"__name__": "theirs.inner", "__file__": str(tmp_path / "theirs" / "inner.py")}
    ours = {"__name__": "ours", "__file__": str(tmp_path / "ours.py")}
    assert (origin_of(theirs), origin_of(ours)) == (Origin.INSTALLED, Origin.USER)


def test_a_large_package_is_installed_without_any_record(tmp_path):
    for package, count in ("large", 400), ("small", 20):
        (tmp_path / package).mkdir()
        for name in "__init__", *range(count):
            (tmp_path / package / f"{name}.py").touch()
    large, small = (
        origin_of({"__name__": package, "__file__": str(tmp_path / package / "__init__.py")})
        for package in ("large", "small")
    )
    assert (large, small) == (Origin.INSTALLED, Origin.USER)


def logged(function):
    return lambda *args: function(*args)


@pytest.mark.parametrize("decorator", [fastad.compile, functools.singledispatchmethod, logged])
def test_an_object_whose_call_is_decorated(decorator):
    class Model:
        scale = 2.0

        @decorator
        def __call__(self, x):
            return (x * self.scale).sum()

    model = Model()
    assert_follows(fastad.grad(model), lambda: setattr(model, "scale", 3.0), 2)


@pytest.mark.parametrize("cache", [functools.cache, functools.lru_cache(4)])
def test_what_a_cache_holds(cache):
    source = {"rate": 2}
    settings, rate = cache(lambda: types.SimpleNamespace(**source)), cache(lambda n: source["rate"])
    f = fastad.compile(lambda x: x * settings().rate)
    assert [f(1.0) for _ in range(3)] == [2] * 3
    settings().rate = 3
    assert (f(1.0), f.recordings) == (3, 3)  # the one that filled the cache was not kept

    rate(0)
    assert_follows(lambda x: x * rate(0), lambda: (source.update(rate=5), rate.cache_clear()), 2)
    g = fastad.compile(lambda x: x * rate(1))
    for other in range(2):
        assert (g(1.0), rate(other + 2)) == (5, 5)
    assert g.recordings == 1


def test_code_that_runs_without_being_named():
    options = {"scale": 2.0}

    class Parameters(typing.NamedTuple):
        w: np.ndarray

        def predict(self, x):
            return self.w * x * options["scale"]

    @dataclasses.dataclass
    class Grid:
        length: float = 2.0
        count: int = 1

        def __post_init__(self):
            self.step = self.length / self.count * options["scale"]

    grid = Grid()
    assert_follows(lambda x, p: p.predict(x), lambda: options.update(scale=3.0), 2, Parameters(X))
    assert_follows(lambda x: x * type(grid)().step, lambda: options.update(scale=4.0), 2)
    lengthen = functools.partial(setattr, grid, "length")
    assert_follows(lambda x: x * dataclasses.replace(grid, count=2).step, lambda: lengthen(3.0), 2)
    assert_follows(lambda x: x * copy.copy(grid).length, lambda: lengthen(4.0), 2)
    assert_follows(lambda x: x * float("{0.length}".format(grid)), lambda: lengthen(5.0), 2)  # noqa: UP030, UP032


SETTINGS = types.SimpleNamespace(scale=2.0)


def test_code_that_a_function_of_numpys_runs(monkeypatch):
    def scaled(x):
        return x + np.apply_along_axis(lambda row: row * SETTINGS.scale, 0, x)

    assert_follows(scaled, lambda: monkeypatch.setattr(SETTINGS, "scale", 3.0), 2)


def test_numpy_on_tensors_and_numbers_is_not_watched(monkeypatch):
    files = watched_files(monkeypatch)
    assert fastad.compile(lambda x: np.sum(np.abs(x), axis=0))(np.array([1.0, -2.0])) == 3
    assert __file__ in files and not any(Path(each).name == "inspect.py" for each in files)


def test_a_closure_that_no_name_leads_to(monkeypatch):
    def make():
        scale = 2

        def change():
            nonlocal scale
            scale = 3

        return (lambda x: x * scale), change

    hidden, change = make()
    monkeypatch.setattr(sys, "hidden", hidden, raising=False)
    assert_follows(lambda x: sys.hidden(x), change, 2)


def test_getattr_of_a_call_with_a_constant_argument():
    sections, key = {"optimiser": types.SimpleNamespace(rate=2.0)}, "rate"
    section = sections.get
    change = functools.partial(setattr, section("optimiser"), key, 3.0)
    assert_follows(lambda x: x * getattr(section("optimiser"), key), change, 2)


def test_a_row_of_a_structured_array():
    table = np.ones(3, [("mass", "f8"), ("charge", "f8")])
    row = table[0]
    assert_follows(lambda x: x * row["mass"], lambda: table["mass"].fill(3), 2)


def test_state_that_only_code_which_did_not_run_names():
    holder = types.SimpleNamespace(epoch=0)

    def report():
        return holder.epoch, np.random.default_rng().normal()

    f = fastad.compile(lambda x, verbose=False: report() if verbose else 2 * x, strict=True)
    for holder.epoch in range(3):
        assert f(1.0) == 2
    assert f.recordings == 1


def test_logging_does_not_stop_a_replay(caplog):
    logger = logging.getLogger(__name__)
    f = fastad.compile(lambda x: (logger.warning("called"), 2 * x)[1])
    assert ([f(1.0) for _ in range(3)], f.recordings, len(caplog.records)) == ([2] * 3, 1, 1)


@pytest.mark.parametrize(
    "draw",
    """np.random.default_rng(seed=None).normal() | np.random.default_rng(nothing).normal()
    np.random.Generator(bits).normal() | cached().normal() | noise.rvs()
    np.random.default_rng(seeds.spawn(1)[0]).normal() | np.random.RandomState().normal()
    np.random.RandomState(nothing).normal() | np.random.RandomState(options.nothing).normal()
    np.random.RandomState(seed=None).normal() | np.random.RandomState(None).normal()
    random.Random().random() | random.SystemRandom().random()""".replace("\n", "|").split("|"),
)
def test_any_other_draw_stops_recording(draw):
    names = {"np": np, "random": random, "bits": np.random.PCG64(0), "nothing": None}
    names |= {"seeds": np.random.SeedSequence(0), "options": types.SimpleNamespace(nothing=None)}
    names["cached"] = functools.cache(lambda: np.random.default_rng(0))
    names["noise"] = scipy.stats.multivariate_normal(0, seed=0)
    f = fastad.compile(eval(f"lambda x: x + {draw}", names))
    with pytest.warns(fastad.ReplayWarning, match="draws"):
        assert len({f(1.0).item() for _ in range(5)}) == 5


@pytest.mark.parametrize(
    "made",
    [
        *(f"np.random.RandomState({seed})" for seed in ("0", "seed", "seed=o.seed", "seed + 1")),
        "random.Random(0)",
        "copy.deepcopy(generator)",
    ],
)
def test_a_generator_that_is_seeded_inside_replays(made):
    names = {"np": np, "random": random, "copy": copy, "seed": 1}
    names |= {"o": types.SimpleNamespace(seed=0), "generator": np.random.default_rng(0)}
    function = eval(f"lambda x: x + {made}.random()", names)
    f = fastad.compile(function, strict=True)
    assert ([f(1.0) for _ in range(3)], f.recordings) == ([function(1.0)] * 3, 1)


@pytest.mark.parametrize("is_kept_open", [False, True])
def test_work_that_is_handed_to_threads(is_kept_open):
    options = types.SimpleNamespace(scale=2)
    with ThreadPoolExecutor(1) as shared:

        def mapped(function):
            if is_kept_open:
                return list(shared.map(function, range(3)))
            with ThreadPoolExecutor(1) as pool:
                return list(pool.map(function, range(3)))

        def writes(x):
            out = x.new_zeros(3)
            mapped(lambda i: out.__setitem__(i, 2 * x[i]))
            return out

        def reads(x):
            return x.new_tensor(mapped(lambda i: 2 * x[i].item()))

        for f in map(fastad.compile, (writes, reads)):
            assert_close([f(X), f(X + 1)], [2 * X, 2 * X + 2])
        change = functools.partial(setattr, options, "scale", 3)
        assert_follows(lambda x: x * sum(mapped(lambda i: options.scale)), change, 2)


def model_and_change():
    model = nn.LeakyReLU()
    options = {"shift": 9}
    return (lambda x: model(x - options["shift"])), lambda: options.update(shift=8)


@pytest.mark.parametrize(
    "hooks", ["trace", "profile", "trace profile", "cProfile", "trace cProfile"]
)
def test_debuggers_coverage_and_profilers_keep_working(hooks):
    seen, (function, change) = {"trace": [], "profile": []}, model_and_change()
    before, profiler = (sys.gettrace(), sys.getprofile()), cProfile.Profile()
    listeners = {
        kind: lambda frame, event, _, to=to: to.append((frame.f_code, event))
        for kind, to in seen.items()
    }
    try:
        for kind in hooks.split():
            profiler.enable() if kind == "cProfile" else getattr(sys, f"set{kind}")(listeners[kind])
        installed = sys.gettrace(), sys.getprofile()
        assert_follows(function, change, 2)
        assert (sys.gettrace(), sys.getprofile()) == installed
    finally:
        profiler.disable()
        sys.settrace(before[0]), sys.setprofile(before[1])
    for kind in seen.keys() & hooks.split():
        assert seen[kind].count((function.__code__, "call")) == 4  # two of them recorded


@pytest.mark.parametrize("ending", ["continue", "next"])
def test_a_breakpoint_in_the_function(ending):
    options, before = {"scale": 2}, sys.gettrace()
    commands = io.StringIO(f"{ending}\ncontinue\n" * 3)
    debugger = pdb.Pdb(stdin=commands, stdout=io.StringIO(), nosigint=True, readrc=False)

    def function(x):
        debugger.set_trace()
        return (x * options["scale"]).sum()

    f = fastad.compile(fastad.grad(function))
    try:
        first = f(1.0)
        options["scale"] = 3
        assert (first, f(1.0)) == (2, 3)
    finally:
        sys.settrace(before)


def test_a_dead_weak_proxy_is_passed_over():
    held = [weakref.proxy(nn.ReLU()), 2]
    assert_follows(lambda x: x * held[1], lambda: held.__setitem__(1, 3), 2)


def test_a_call_from_a_debuggers_prompt_is_not_kept():
    (function, change), found = model_and_change(), []
    f, before = fastad.compile(function), sys.gettrace()

    def prompt(*_):
        sys.settrace(before)
        found.append(f(0.0))

    sys.settrace(prompt)
    textwrap.dedent("")
    change()
    assert_close([found[0], f(0.0)], [-0.09, -0.08])
