"""Seeded random programs, as source text that runs on torch and on fastad alike.

A program grows one statement at a time, and keeps a statement only if torch runs and
differentiates the result. So the templates below need not know every rule of torch.
"""

import math
import random
from dataclasses import dataclass, field, replace

import numpy as np
import torch

DRAWS = 3  # sets of argument values
LARGEST = 200  # bounding the values bounds their rounding errors
SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 7, 8, 9, 16, 17, 33]
LONG_SIZES = [67, 130, 257, 515]

# Thresholds are odd numbers, so that rounding does not decide on which side a value falls.
UNARY = [
    *("-{0}", "{0}.sin()", "{0}.cos()", "{0}.tanh()", "{0}.sigmoid()", "{0}.exp()", "{0}.erf()"),
    *("({0} - 0.137).relu()", "({0} + 0.291).abs()", "{0}.clamp(-0.613, 0.877)", "{0}.clone()"),
    *("({0} * {0} + 1).log()", "({0} * {0} + 0.5).sqrt()", "{0} ** 2", "{0} ** 3", "{0} * 1"),
    *("{0} / 4", "{0} * 0", "1.5 - {0}", "{0} * -1", "{0}.detach() + {0}"),
]
BINARY = [
    *("{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} * {1} + {0}", "{0} / ({1} * {1} + 1)"),
    *("t.maximum({0}, {1} + 0.137)", "t.minimum({0} - 0.291, {1})", "({0} * {1}).tanh()"),
    *("t.where({0} > 0.137, {0}, {1})", "t.where({1} < 0.291, {0}.sin(), 0.5)"),
]
WHOLE = ["{0} + {1}", "{0} * {1}", "{0} & {1}", "{0} ^ {1}", "t.maximum({0}, {1})", "{0} == {1}"]
WRITES = ["{0}.add_({1})", "{0}.sub_({1})", "{0}.mul_({1})", "{0}.copy_({1})", "{0}[...] = {1}"]


@dataclass(frozen=True)
class Argument:
    name: str
    draws: list = field(repr=False)
    requires_grad: bool

    def __str__(self):
        first = self.draws[0]
        return f"# {self.name}: {first.dtype}{list(first.shape)}" + self.requires_grad * ", grad"


@dataclass(frozen=True)
class Program:
    order: int  # of the derivatives that it takes
    arguments: tuple = ()
    lines: tuple = ()
    outputs: tuple = ()
    observed: tuple = ()  # what Python reads: a tape fits only while these keep their values
    is_coarse: bool = False  # whether anything is rounded to float32

    def __str__(self):
        return "\n".join(
            [
                *map(str, self.arguments),
                f"def forward({', '.join(argument.name for argument in self.arguments)}):",
                *(f"    {line}" for line in self.lines),
                f"    return [{', '.join(self.outputs)}], [{', '.join(self.observed)}]",
            ]
        )

    def tensors(self, library, draw):
        return [
            library.tensor(argument.draws[draw]).requires_grad_(argument.requires_grad)
            for argument in self.arguments
        ]

    def forward(self, library):
        scope = {"t": library}
        exec(str(self), scope)
        return scope["forward"]

    def differentiated(self, library, forward):
        """`forward`, with the derivatives of a loss after its outputs."""

        def step(*arguments):
            outputs, observed = forward(*arguments)
            parameters = [argument for argument in arguments if argument.requires_grad]
            results, latest = list(outputs), outputs
            for still_to_take in reversed(range(self.order)):
                latest = _gradients(library, latest, parameters, still_to_take > 0)
                results += latest
            return [result.detach() for result in results], observed

        return step


def _gradients(library, values, parameters, create_graph):
    found = [None] * len(parameters)
    terms = [(y.sum() if i % 2 else (y * (y + 1)).sum()) for i, y in enumerate(values)]
    if terms := [term for term in terms if term.requires_grad]:
        found = library.autograd.grad(
            sum(terms), parameters, create_graph=create_graph, allow_unused=True
        )
    pairs = zip(found, parameters, strict=True)
    return [library.zeros_like(x) if gradient is None else gradient for gradient, x in pairs]


def generate(seed):
    return _Generator(seed).run()


class _Generator:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.floats = self.pick([["float64"], ["float64"], ["float32"], ["float32", "float64"]])
        self.sizes = self.random.sample(SIZES, 3) + self.chance(0.3) * [self.pick(LONG_SIZES)]
        self.program = Program(self.pick([0, 1, 1, 1, 2]), is_coarse="float32" in self.floats)
        self.values = {}  # each variable, as torch computed it
        self.expanded = set()  # the variables that repeat memory, and so cannot be written

    def run(self):
        templates = [
            *3 * [self.view, self.write, self.binary],
            *2 * [self.unary, self.reduction, self.reshape],
            *(self.join, self.lookup, self.scatter, self.product, self.layer, self.stencil),
            self.swap,
            *(self.branch, self.convert, self.whole, self.recurrence, self.element_writes),
        ]
        if self.chance(0.5):  # a few kinds of statement, often repeated, find other faults
            templates = [self.view, *self.random.sample(templates, 3)]
        length, kept = self.random.randint(3, self.pick([8, 12, 20])), 0
        while kept < length:
            before = self.program
            self.name = f"v{kept}"
            self.expanded.discard(self.name)
            lines = self.pick(templates)().format(v=self.name).split("\n")
            self.program = replace(self.program, lines=self.program.lines + tuple(lines))
            if self.is_valid():
                kept += 1
            else:
                self.program = before
        names = [name for name in self.values if name.startswith("v")]
        outputs = [name for name in names[:-1] if self.chance(0.4)] + names[-1:]
        return replace(self.program, outputs=(*outputs, *self.random.sample(list(self.values), 1)))

    def is_valid(self):
        names = [argument.name for argument in self.program.arguments]
        names += [name for name in (*self.values, self.name) if name.startswith("v")]
        trial = replace(self.program, outputs=tuple(names))
        step = trial.differentiated(torch, trial.forward(torch))
        for draw in range(DRAWS):
            try:
                results, _ = step(*trial.tensors(torch, draw))
            except (RuntimeError, IndexError, ValueError):
                return False
            values = results[: len(names)]
            if not all(y.numel() < 20_000 and (y.double().abs() < LARGEST).all() for y in values):
                return False
        self.values = dict(zip(names, values, strict=True))
        return True

    # Choices

    def pick(self, choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self, ndim):
        while math.prod(shape := [self.pick(self.sizes) for _ in range(ndim)]) > 20_000:
            ndim -= 1
        return shape

    def argument(self, draw, requires_grad=False):
        name = f"a{len(self.program.arguments)}"
        argument = Argument(name, [np.asarray(draw()) for _ in range(DRAWS)], requires_grad)
        self.program = replace(self.program, arguments=(*self.program.arguments, argument))
        return name

    def fresh(self, shape, requires_grad=True):
        dtype, requires_grad = self.pick(self.floats), requires_grad and self.chance(0.7)
        return self.argument(
            lambda: self.numbers.uniform(-1.5, 1.5, shape).astype(dtype), requires_grad
        )

    def mask(self, shape):
        """An argument with the same count in every draw."""
        flat = self.numbers.random(math.prod(shape)) < 0.5
        return self.argument(lambda: self.numbers.permutation(flat).reshape(shape))

    def variable(self, least_ndim=0, floating=True):
        """The name and shape of a variable, more often a recent one."""
        names = [
            name
            for name, value in self.values.items()
            if value.ndim >= least_ndim and value.is_floating_point() >= floating
        ]
        if not names or self.chance(0.05):
            shape = self.shape(self.random.randint(least_ndim, 3)) or [2] * least_ndim
            return self.fresh(shape), shape
        name = self.pick(names + 3 * names[-2:])
        return name, list(self.values[name].shape)

    def fitting(self, shape, exactly=False):
        """A floating-point variable that broadcasts to `shape`."""

        def fits(own):
            pairs = zip(own[::-1], shape[::-1], strict=False)
            broadcasts = len(own) <= len(shape) and all(a in (1, b) for a, b in pairs)
            return own == shape if exactly else broadcasts

        names = [n for n, x in self.values.items() if x.is_floating_point() and fits([*x.shape])]
        if names and self.chance(0.7):
            return self.pick(names)
        if not exactly:
            shape = [1 if self.chance(0.2) else size for size in shape[self.pick([0, 0, 1]) :]]
        return self.fresh(shape)

    def basic_index(self, shape):
        """The text of an index, and the shape that it selects."""
        items = []
        for size in shape[: self.random.randint(1, 3)]:
            start, stop = self.pick([0, 0, 1, size // 2]), self.pick(["", "", -1, size // 2 + 1])
            choices = [":", f"{start}:{stop}", f"{start}:{stop}:{self.pick([2, 3])}"]
            choices += [str(self.random.randrange(-size, size))] if size else []
            items.append(self.pick(choices))
            items += self.chance(0.1) * ["None"]
        text = ", ".join(items) or "..."
        return text, list(eval(f"x[{text}]", {"x": np.empty(shape)}).shape)

    def stored(self, shape):
        """A value to write. It is a copy, since torch leaves overlapping writes undefined."""
        return self.pick(["{}.clone()", "{}.sin()", "{} * 0.5"]).format(self.fitting(shape))

    def writable(self, least_ndim=0):
        """Statements that make `{v}` a variable to write to, its shape, and a value's suffix."""
        x, shape = self.variable(least_ndim)
        if x in self.expanded or self.chance(0.3):
            return f"{{v}} = {x}.clone()\n", shape, ""
        # An argument must not come to require grad, as its history would outlive the call.
        arguments = [value for name, value in self.values.items() if name.startswith("a")]
        is_argument = x not in self.values or any(
            value.untyped_storage().data_ptr() == self.values[x].untyped_storage().data_ptr()
            for value in arguments
        )
        return f"{{v}} = {x}\n", shape, is_argument * ".detach()"

    def observe(self, expression):
        seen = f"seen_{self.name}"
        self.program = replace(self.program, observed=(*self.program.observed, seen))
        return f"{seen} = {expression}\n", seen

    # Templates: each returns statements that set `{v}`.

    def unary(self):
        return "{v} = " + self.pick(UNARY).format(self.variable()[0])

    def binary(self):
        x, shape = self.variable()
        operands = [x, self.variable()[0] if self.chance(0.3) else self.fitting(shape)]
        return "{v} = " + self.pick(BINARY).format(*self.random.sample(operands, 2))

    def whole(self):
        x, shape = self.variable()
        dtype = self.pick(["int8", "uint8", "int16", "int32", "int64", "bool"])
        other = self.argument(lambda: self.numbers.integers(0, 5, shape[-1:]).astype(dtype))
        own = self.pick([f"({x} > 0.137)", f"({x} * 3 + 0.137).long()", f"({x} - 0.291).int()"])
        return "{v} = " + self.pick(WHOLE).format(own, other)

    def convert(self):
        return f"{{v}} = {self.variable(floating=False)[0]}.to(t.{self.pick(self.floats)}) * 1"

    def view(self):
        x, shape = self.variable(floating=False)
        order = self.random.sample(range(len(shape)), len(shape))
        grown = [self.pick([2, 3]), *(self.pick(self.sizes) if n == 1 else n for n in shape)]
        index = f"[{self.basic_index(shape)[0]}]"
        moves = [f".permute({order})", ".transpose(0, -1)", f".flip({order[:2]})"]
        resizes = [f".expand({grown})", f".unsqueeze({self.pick([0, -1])})", ".squeeze()"]
        suffix = self.pick(self.pick([[index], moves, resizes]))
        if x in self.expanded or "expand" in suffix:
            self.expanded.add(self.name)
        return f"{{v}} = {x}{suffix}"

    def reshape(self):
        x, shape = self.variable(floating=False)
        count = math.prod(shape)
        factor = self.pick([n for n in range(1, 9) if count % n == 0])
        new = self.pick(
            [[count], shape[::-1], [factor, count // factor], [count // factor, 1, factor]]
        )
        # Otherwise whether it is a view depends on strides, which the libraries choose freely.
        is_view = (x.startswith("a") or len(shape) == 1) and x not in self.expanded
        return f"{{v}} = {x}.reshape({new})" + (not is_view) * ".clone()"

    def reduction(self):
        x, shape = self.variable(1, floating=self.chance(0.8))
        axes = self.random.sample(range(len(shape)), self.random.randint(1, len(shape)))
        keep = self.chance(0.4)
        name = self.pick(["sum", "sum", "sum", "mean", "amax", "amin", "logsumexp"])
        if 0 in shape or (x in self.values and not self.values[x].is_floating_point()):
            name = self.pick(["sum", "amax"])
        elif self.chance(0.15):
            return f"{{v}} = {x}.{self.pick(['softmax', 'log_softmax'])}({axes[0]})"
        return f"{{v}} = {x}.{name}({axes}, keepdim={keep})"

    def join(self):
        x, shape = self.variable(1)
        pieces = [x, self.fitting(shape, exactly=True), self.pick(UNARY).format(x)]
        pieces = ", ".join(self.random.sample(pieces, self.pick([2, 3])))
        return f"{{v}} = t.{self.pick(['cat', 'stack'])}([{pieces}], {self.pick([0, -1])})"

    def write(self):
        start, shape, suffix = self.writable()
        index, part = self.basic_index(shape)
        target = self.pick(["{v}", f"{{v}}[{index}]"])
        if self.chance(0.15):
            return f"{start}{target}.{self.pick(['zero_()', 'fill_(0.75)', 'neg_()', 'mul_(2)'])}"
        value = f"({self.stored(shape if target == '{v}' else part)}){suffix}"
        return start + self.pick(WRITES).format(target, value)

    def swap(self):
        """Each write stores what the other overwrites."""
        start, shape, _ = self.writable()
        other = self.fresh(shape, requires_grad=False)
        return f"{start}held = {{v}}.detach().clone()\n{{v}}.copy_({other})\n{other}.copy_(held)"

    def element_writes(self):
        start, shape, suffix = self.writable(1)
        index, part = self.basic_index(shape[1:])
        inner, part = self.pick([("", shape[1:]), (f"[{index}]", part)])
        return (
            f"{start}for i in range(1, {min(shape[0], 9)}):\n"
            f"    {{v}}[i]{inner} {self.pick(['=', '+='])} "
            f"({{v}}[i - 1]{inner} * 0.5 + {self.fitting(part)}){suffix}"
        )

    def lookup(self):
        x, shape = self.variable(1, floating=self.chance(0.8))
        if self.chance(0.2):
            start, seen = self.observe(f"({x} > 0.137).sum()")
            return f"{start}{{v}} = {x}[{x} > 0.137].sum() + 0 * {seen}"
        if self.chance(0.3) or 0 in shape:
            return f"{{v}} = {x}[{self.mask(shape[: self.pick([1, 2])])}]"
        picked = self.shape(self.pick([1, 1, 2]))

        def positions(size):
            return self.argument(lambda: self.numbers.integers(-size, size, picked))

        index = self.pick(
            [
                lambda: positions(shape[0]),
                lambda: f"..., {positions(shape[-1])}",
                lambda: f"{positions(shape[0])}, ..., {positions(shape[-1])}",
                lambda: str([self.random.randrange(shape[0]) for _ in range(3)]),
            ]
        )()
        return f"{{v}} = {x}[{index}]"

    def scatter(self):
        start, shape, suffix = self.writable(1)
        if self.chance(0.2):
            return f"{start}{{v}}[{{v}} > 0.137] = -0.25"
        count = self.random.randint(0, shape[0])
        if self.chance(0.3):
            index, part = self.mask(shape[:1]), [1, *shape[1:]]
        else:  # no position twice, where torch leaves the winner open
            index = self.argument(lambda: self.numbers.permutation(shape[0])[:count])
            part = [count, *shape[1:]]
        value = f"({self.stored(part)}){suffix}.to({{v}}.dtype)"
        return f"{start}{{v}}[{index}] {self.pick(['=', '+='])} {value}"

    def times(self, x, shape):
        """A product of clones, since whether torch saves a factor or a copy depends on strides."""
        is_transposed = len(shape) == 2 and self.chance(0.4)
        other = self.fitting(shape[::-1] if is_transposed else shape, exactly=True)
        return f"{x}.clone() @ {other}.clone(){is_transposed * '.T'}.to({x}.dtype)"

    def product(self):
        x, shape = self.variable(1)
        n = self.pick(self.sizes)
        other = self.pick([shape[-1:], [shape[-1], n], [*(shape[:-2] or [2]), shape[-1], n]])
        terms = [self.times(x, other) for _ in range(self.pick([1, 1, 2, 3]))]
        return "{v} = " + " + ".join(terms)

    def layer(self):
        x, shape = self.variable(2)
        n = self.pick(self.sizes)
        linear = f"{self.times(x, [shape[-1], n])} + {self.fitting([n])}"
        return f"{{v}} = {linear}\n{{v}} = {self.pick(UNARY).format('{v}')}"

    def stencil(self):
        x, _ = self.variable(1)
        text = self.pick(
            [
                "{0}[1:] - {0}[:-1] ** 2",
                "{0}[..., 2:] - 2 * {0}[..., 1:-1] + {0}[..., :-2].sin()",
                "{0}[1:, 1:] * {0}[:-1, :-1] + {0}[1:, :-1]",
                "{0}[:-1:2] * {0}[1::2]",
                "t.cat([{0}[1:], {0}[:1]]) * {0}",
            ]
        )
        return "{v} = " + text.format(x)

    def branch(self):
        x, y = self.variable()[0], self.variable()[0]
        start, seen = self.observe(f"{y}.sum() > {self.pick([0.137, -2.291, 5.137])}")
        taken, other = (self.pick(UNARY).format(x) for _ in range(2))
        return f"{start}{{v}} = {taken} if {seen} else {other}"

    def recurrence(self):
        a, b, rate = (self.fitting([]) for _ in range(3))
        damping = self.pick(["{v} / (1 + {v} * {v})", "{v}.sin()", "{v}"])
        return (
            f"{{v}}, speed = {a}, {b}\nfor _ in range({self.pick([3, 10, 40])}):\n"
            f"    {{v}}, speed = {{v}} + 0.02 * speed, -(0.03 * {damping} * {rate}.cos() - speed)"
        )
