"""Random programs that hide one piece of state behind wrappers, containers and packages.

`python hidden_state.py 0 5000` checks those seeds, and prints the programs that fail. In the
templates, `$` is a link's number and `@@` is the expression that it reads from.
"""

import itertools
import math
import os
import random
import site
import sys
import types
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np

import fastad

HEADER = """
import collections, contextlib, contextvars, copy, dataclasses, functools, itertools, math
import operator, random, sys, threading, types, typing, weakref
import numpy as np
from fastad import nn

def forwarded(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

class Descriptor:
    def __init__(self, function):
        self.function = function
    def __get__(self, instance, owner=None):
        return functools.partial(self.function, instance)
"""
FILES = {
    "hidden_installed": os.path.join(site.getsitepackages()[0], "hidden_installed.py"),
    "hidden_helpers": os.path.join(os.path.dirname(__file__), "hidden_helpers.py"),
    "hidden_main": os.path.join(os.path.dirname(__file__), "hidden_main.py"),
}
DECORATORS = ["forwarded", "Descriptor", "compile", "functools.singledispatchmethod"]


class Link(NamedTuple):
    """A box around `value`: how to make it, read it, and put another value in it."""

    make: str
    read: str
    put: str = ""
    setup: str = ""
    binds_name: bool = False  # of a module or class


def with_class(body, read="@@.item", put="box.item = value", base=""):
    setup = f"class Box$({base}):\n def __init__(self, item):\n"
    setup += "  super().__init__()\n  self.item = item\n"
    return Link("Box$(value)", read, put, setup + body)


def with_dataclass(options, body="", read="@@.item"):
    setup = f"@dataclasses.dataclass({options})\nclass Box$:\n item: object\n other: int = 0\n"
    return Link("Box$(value)", read, "object.__setattr__(box, 'item', value)", setup + body)


def with_maker(body, read, put, setup="", binds_name=False):
    return Link("maker$(value)", read, put, f"{setup}\ndef maker$(value):\n{body}", binds_name)


def with_key(make, read="@@['item']"):
    return Link(make, read, "box['item'] = value", "key$ = 'item'")


def with_namespace(read):
    setup = "key$, half$ = 'item', 'em'"
    return Link("types.SimpleNamespace(item=value)", read, "box.item = value", setup)


def with_class_attribute(result, read, put="type(box).item = staticmethod(value)"):
    body = " class Base:\n  item = staticmethod(value)\n class Box(Base):\n  pass\n"
    return with_maker(f"{body} return {result}", read, put, binds_name=True)


def with_global(result, read):
    body = f" global item$\n item$ = value\n return {result}"
    return with_maker(body, read, "globals()['item$'] = value", binds_name=True)


def with_cache(decorator, key):
    body = f" @{decorator}\n def settings(*key):\n  return types.SimpleNamespace()\n"
    body += f" settings({key}).item = value\n return settings"
    return with_maker(body, f"@@({key}).item", f"box({key}).item = value")


NAMED_TUPLE = "class Box$(typing.NamedTuple):\n item: object\n def get(self):\n  return self.item"
LINKS = [
    Link("[0, value]", "@@[1]", "box[1] = value"),
    Link("[value]", "[each for each in @@][0]", "box[0] = value"),
    Link("(value, 'other')", "@@[0]"),
    Link("{3: value}", "@@[1 + 2]", "box[3] = value"),
    Link("collections.deque([value], 1)", "@@[-1]", "box.append(value)"),
    Link("Box$(value)", "@@.item", setup=NAMED_TUPLE),
    Link("Box$(value)", "@@.get()", setup=NAMED_TUPLE),
    Link("types.MappingProxyType({'item': value})", "@@['item']"),
    Link("functools.partial(lambda item: item, value)", "@@()"),
    Link(
        "functools.partial(lambda item: item, item=value)", "@@()", "box.keywords['item'] = value"
    ),
    Link("lambda item=value: item", "@@()", "box.__defaults__ = (value,)"),
    Link("lambda *, item=value: item", "@@()", "box.__kwdefaults__['item'] = value"),
    Link("lambda: value", "@@()", "box.__closure__[0].cell_contents = value"),
    Link("{'item': value}.get", "@@('item')", "box.__self__['item'] = value"),
    with_key("{'item': value}"),
    with_key("{'item': value}", "@@[key$]"),
    with_key("{'item': value}", "@@.get(key$)"),
    with_key("{'item': value}", "next(iter(@@.values()))"),
    with_key("{'item': value}", "(lambda **options: options['item'])(**@@)"),
    with_key("collections.OrderedDict(item=value)"),
    with_key("collections.defaultdict(list, item=value)"),
    with_key("collections.UserDict(item=value)"),
    with_key("collections.ChainMap({}, {'item': value})"),
    with_key("type('Options', (dict,), {'__getattr__': dict.get})(item=value)", "@@.item"),
    with_namespace("@@.item"),
    with_namespace("getattr(@@, key$)"),
    with_namespace("getattr(@@, 'it' + half$)"),
    with_namespace("vars(@@)[key$]"),
    with_namespace("@@.__dict__['item']"),
    with_namespace("operator.attrgetter(key$)(@@)"),
    with_namespace("copy.copy(@@).item"),
    with_class(""),
    with_class(" __slots__ = ('item',)"),
    with_class("", base="nn.Module"),
    with_class(" @property\n def shown(self):\n  return self.item", "@@.shown"),
    with_class(" def __getitem__(self, key):\n  return self.item", "@@[0]"),
    with_class(" def __iter__(self):\n  yield self.item", "list(@@)[0]"),
    with_class(" def __neg__(self):\n  return self.item", "(-@@)"),
    with_class(" def get(self):\n  return self.item", "operator.methodcaller('get')(@@)"),
    with_class(" def again(self):\n  return type(self)(self.item)", "@@.again().item"),
    with_class(
        " def __getattr__(self, name):\n  if name != 'shown':\n   raise AttributeError(name)\n"
        "  return self.item",
        "@@.shown",
    ),
    with_class(
        " @functools.cached_property\n def shown(self):\n  return self.item",
        "@@.shown",
        "box.shown = value",
    ),
    *(
        with_class(f" @{decorator}\n def __call__(self, key):\n  return self.item", "@@(0)")
        for decorator in DECORATORS
        if decorator != "compile"  # which would copy the state
    ),
    with_dataclass(""),
    with_dataclass("frozen=True, slots=True"),
    with_dataclass("", read="dataclasses.replace(@@, other=1).item"),
    with_dataclass("", " def __call__(self):\n  return self.item", "@@()"),
    with_dataclass(
        "",
        " def __post_init__(self):\n  self.derived = [self.item]",
        "dataclasses.replace(@@, other=1).derived[0]",
    ),
    with_class_attribute("Box()", "@@.item"),
    with_class_attribute("Box()", "type(@@).item", "type(box).__base__.item = staticmethod(value)"),
    with_class_attribute("Box()", "@@.item", "box.item = value"),
    with_class_attribute("Box", "@@().item", "box.item = staticmethod(value)"),
    with_global("sys.modules[__name__]", "@@.item$"),
    with_global("lambda: item$", "@@()"),
    with_global("lambda: globals()['item' + str($)]", "@@()"),
    with_global("None", "(@@ or __import__(HOME$).item$)"),
    with_cache("functools.cache", ""),
    with_cache("functools.lru_cache(4)", "'key'"),
    with_maker(
        " def get():\n  return get.item\n get.item = value\n return get", "@@()", "box.item = value"
    ),
    with_maker(
        " box = functools.singledispatch(lambda key: None)\n box.register(int, lambda key: value)\n"
        " return box",
        "@@(0)",
        "box.dispatch(int).__closure__[0].cell_contents = value",
    ),
    with_maker(
        " box = np.empty(1, object)\n box[0] = value\n return lambda: box",
        "@@()[0]",
        "box()[0] = value",
    ),
    with_maker(
        " box = threading.local()\n box.item = value\n return box", "@@.item", "box.item = value"
    ),
    with_maker(
        " box = contextvars.ContextVar('box')\n box.set(value)\n return box",
        "@@.get()",
        "box.set(value)",
    ),
    with_maker(
        " kept$.append(Box$())\n kept$[-1].item = value\n return weakref.ref(kept$[-1])",
        "@@().item",
        "box().item = value",
        "kept$ = []\nclass Box$:\n pass",
    ),
]

# Ways to move the reading of a box, READ, into `route$(box)`.
ROUTES = [
    "def route$(box):\n return READ",
    "@forwarded\ndef route$(box):\n return READ",
    "route$ = functools.partial(lambda key, box: READ, 0)",
    "@functools.singledispatch\ndef route$(box):\n return READ",
    "def each$(box):\n yield READ\ndef route$(box):\n return next(each$(box))",
    "def route$(box):\n return list(map(lambda box: READ, [box]))[0]",
    "table$ = {'get': lambda box: READ}\ndef route$(box, way='get'):\n return table$[way](box)",
    "@contextlib.contextmanager\ndef opened$(box):\n yield READ\n"
    "def route$(box):\n with opened$(box) as item:\n  return item",
    "class Opened$(contextlib.AbstractContextManager):\n def __init__(self, box):\n"
    "  self.found = READ\n def __exit__(self, *error):\n  pass\n"
    "def route$(box):\n with Opened$(box) as opened:\n  return opened.found",
    "class Base$:\n @classmethod\n def get(cls, box):\n  return READ\n"
    "class Reader$(Base$):\n def get(self, box):\n  return super().get(box)\n"
    "route$ = Reader$().get",
]

# Ways to give `body(x, box)` the outermost box. Each defines `f`, and `call` if that takes more.
ENTRIES = [
    "def f(x):\n return body(x, root)",
    "f = (lambda box: lambda x: body(x, box))(root)",
    "def f(x, box=root):\n return body(x, box)",
    "f = functools.partial(body, box=root)",
    "f = body\ncall = lambda f, x: f(x, root)",
    "f = body\ncall = lambda f, x: f(x, box=root)",
    "def f(x, boxes):\n return body(x, boxes[0])\ncall = lambda f, x: f(x, [root])",
    "class Model(nn.Module):\n def forward(self, x):\n  return body(x, self.box)\n"
    "f = Model()\nf.box = root",
    *(
        f"class Model:\n @{decorator}\n def {method}(self, x):\n  return body(x, self.box)\n"
        f"model = Model()\nmodel.box = root\nf = model{'.loss' * (method == 'loss')}"
        for decorator, method in itertools.product(DECORATORS, ["__call__", "loss"])
    ),
]


class State(NamedTuple):
    """`#` is a number that differs each time, and `STATE` is the state."""

    makes: list[str]
    uses: list[str]
    edits: list[str]
    advances: bool = False


ARRAY_USES = [
    "x[0] * STATE",
    "np.sin(x[0] * STATE) + x[1]",
    "x * np.std(STATE)",
    "x * STATE.max()",
    "x * STATE[1]",
    "x * float(STATE[-1])",
    "x[0] * np.log(STATE)",
    "STATE * x[0] + (1 - STATE) * x[1]",
    "(x[0] - STATE) / np.std(STATE)",
    "x[0] * STATE[1:] + STATE[:-1].sum()",
    "x[0] * STATE * (STATE > 1.5)",
    "x[0] * STATE[::-1] * STATE.copy()",
    "x[0] * STATE if STATE.mean() > 2 else x[1] * STATE",
    "functools.reduce(lambda total, each: STATE * total + each, x, 1.0)",
]
REFILLS = ["state *= 1.#", "state += 0.#", "state[:] = np.linspace(1, 2.#, len(state)) ** 2"]
STATES = [
    State(
        ["1.#", "np.float64(1.#)", "np.float32(1.#)"],
        ["x * STATE", "x * np.sqrt(STATE)", "x * math.sqrt(STATE)", "x if STATE > 1.5 else -x"],
        [],
    ),
    State(["# % 4"], ["x ** STATE", "x[STATE]", "sum([x] * STATE, x)"], []),
    State(["np.linspace(1, 2.#, 5)"], ARRAY_USES, [*REFILLS, "state[1] = 3.#"]),
    State(["np.linspace(1, 2.#, 9000)", "np.linspace(1, 2.#, 18000)[::2]"], ARRAY_USES, REFILLS),
    State(
        ["np.random.default_rng(#)", "np.random.RandomState(#)", "random.Random(#)"],
        ["x * STATE.random()", "x + STATE.uniform(0, 1)"],
        ["state.random()"],
        advances=True,
    ),
    State(
        ["itertools.count(#)", "iter(range(#, 999))"], ["x * next(STATE)"], ["next(state)"], True
    ),
    State(["[0] * #"], ["x * (STATE.append(0) or len(STATE))"], ["state.append(0)"], True),
    State(["np.full(2, #.0)"], ["x[0] * operator.iadd(STATE, 1)"], ["state *= 2"], True),
    State(["#"], ["x * (ADVANCE or STATE)"], [], True),
]


class Program(NamedTuple):
    sources: dict[str, str]
    steps: list[tuple[str, int]]  # a change, and the number of calls after it
    advances: bool

    def __str__(self):
        parts = [f"# {name}\n{source}" for name, source in self.sources.items() if source]
        return "\n".join([*parts, *(f"{change}  # then {n} calls" for change, n in self.steps)])


def program(seed):
    rng = random.Random(seed)
    state, sources = rng.choice(STATES), dict.fromkeys(FILES, "")
    make, use = rng.choice(state.makes), rng.choice(state.uses)
    links = rng.choices(LINKS, k=rng.randint(1, 4))  # the innermost first
    if "ADVANCE" in use:
        links[0] = rng.choice([link for link in LINKS if link.put])
    homes = rng.choices(list(FILES), k=len(links))

    def define(home, source, number=""):
        """Add to a module, and return the prefix with which the main module names its parts."""
        sources[home] += source.replace("$", str(number)).strip() + "\n"
        return rng.choice(["", f"{home}."]) if home != "hidden_main" else ""

    reads = []
    for number, (link, home) in enumerate(zip(links, homes, strict=True)):
        source = f"HOME$ = __name__\n{link.setup}\ndef hide$(value):\n return {link.make}\n"
        source += f"def put$(box, value):\n {link.put}\n" * bool(link.put)
        read = link.read
        if is_routed := rng.random() < 0.4:
            source += rng.choice(ROUTES).replace("READ", read.replace("@@", "box"))
        prefix = define(home, source, number)
        reads.append((f"{prefix}route$(@@)" if is_routed else read).replace("$", str(number)))

    def opened(box, depth):
        """The expression for what is `depth` boxes around the state."""
        for read in reversed(reads[depth:]):
            box = read.replace("@@", box)
        return box

    def numbered(source):
        return source.replace("#", str(rng.randint(1, 99)))

    def hidden(depth):
        value = numbered(make)
        for number in range(depth):
            value = f"hide{number}({value})"
        return value

    found = opened("box", 0)
    use = use.replace("ADVANCE", f"put0({opened('box', 1)}, {found} + 1)")
    if state.advances or rng.random() < 0.5:
        body = f"return np.sum({use.replace('STATE', found)})"
    elif rng.random() < 0.5:
        body = f"state = {found}\n return np.sum({use.replace('STATE', 'state')})"
    else:
        source = f"def use(x, state):\n return np.sum({use.replace('STATE', 'state')})"
        body = f"return {define(rng.choice(list(FILES)), source)}use(x, {found})"
    define("hidden_main", f"def body(x, box):\n {body}\nroot = {hidden(len(links))}")
    define("hidden_main", entry := rng.choice(ENTRIES))
    define("hidden_main", f"f = compile({rng.choice(['f', 'f', 'differentiated(f)'])})")

    def change():
        # What an installed package's names refer to is watched only if it is data.
        choices = [
            f"put{depth}({opened('root', depth + 1)}, {hidden(depth)})"
            for depth, link in enumerate(links)
            if link.put and not (depth and link.binds_name and homes[depth] == "hidden_installed")
        ]
        choices += [f"root = {hidden(len(links))}"] * ("call =" in entry or entry == ENTRIES[0])
        choices += [f"state = {opened('root', 0)}; {numbered(edit)}" for edit in state.edits]
        return rng.choice(choices or ["pass"])

    steps = [(change(), rng.choice([1, 1, 3])) for _ in range(rng.choice([1, 2, 6]))]
    return Program(sources, [("pass", 3), *steps], state.advances)


def calls(program, **transforms):
    """Build a new world, and yield each call's result with how often `f` has recorded."""
    imports = "".join(f"import {name}\nfrom {name} import *\n" for name in list(FILES)[:-1])
    try:
        for name, path in FILES.items():
            sys.modules[name] = module = types.ModuleType(name)
            world = vars(module)
            world.update(transforms, __file__=path, call=lambda f, x: f(x))
            source = HEADER + imports * (name == "hidden_main") + program.sources[name]
            exec(compile(source, path, "exec"), world)
        points = np.random.default_rng(0)
        for change, count in program.steps:
            exec(change, world)
            for _ in range(count):
                result = world["call"](world["f"], points.uniform(1, 2, 4))
                yield float(result), getattr(world["f"], "recordings", None)
    finally:
        for name in FILES:
            sys.modules.pop(name, None)


def _unchanged(function):
    return function


def _differentiated(function):
    both = fastad.value_and_grad(function)
    return lambda *args, **kwargs: both(*args, **kwargs)[0]


def fault(program):
    """What is wrong with the compiled program, if anything. A warning excuses no wrong number."""
    expected = list(calls(program, compile=_unchanged, differentiated=_unchanged))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            found = list(calls(program, compile=fastad.compile, differentiated=_differentiated))
        except Exception as error:
            return f"error: {error!r}"
    repeats = [repeat for _, count in program.steps for repeat in range(count)]
    for i, ((wanted, _), (result, recordings)) in enumerate(zip(expected, found, strict=True)):
        if not math.isclose(result, wanted, rel_tol=1e-9):
            return f"wrong: call {i} gave {result} for {wanted}"
        # The first call after a change may fill a cache, so the second may record too.
        if not program.advances and repeats[i] == 2 and recordings != found[i - 1][1]:
            return f"records: at call {i}, though nothing changed"
    if caught and not program.advances:
        return f"warns: {caught[0].message}"
    return None


if __name__ == "__main__":
    outcomes = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        if found := fault(made := program(seed)):
            print(f"==== seed {seed}: {found}\n{made}\n", flush=True)
        outcomes[found.partition(":")[0] if found else "right"] += 1
    print(dict(outcomes))
    sys.exit(outcomes.keys() != {"right"})
