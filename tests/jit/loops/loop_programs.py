"""Random programs of nested loops and branches. Unrolled Python says what each must give.

For more seeds than the tests try, run `python loop_programs.py FIRST END`.
"""

import random
import sys
from types import SimpleNamespace

import numpy as np

import fastad
from fastad import func

SIZE = 3


def python_scan(step, carry, xs, *, length, reverse, checkpoint):
    ys = [None] * length
    for t in range(length)[:: -1 if reverse else 1]:
        carry, ys[t] = step(carry, xs[t])
    return carry, fastad.stack(ys) if ys else xs[:0]


def python_while(going, body, carried):
    while going(*carried):
        carried = body(*carried)
    return carried


PYTHON = SimpleNamespace(
    scan=python_scan,
    while_loop=python_while,
    cond=lambda pred, first, second, operands: (first if pred else second)(*operands),
)

# Each takes two vectors, a matrix and a counter.
FORMULAS = [
    lambda a, b, m, i: fastad.sin(a) * b,
    lambda a, b, m, i: fastad.tanh(a + 0.5 * b),
    lambda a, b, m, i: a + 0.3 * b,
    lambda a, b, m, i: fastad.tanh(m @ a) - 0.2 * b,
    lambda a, b, m, i: fastad.tanh(fastad.stack([a, b]) @ m.T).sum(0),
    lambda a, b, m, i: a / (2 + b * b),
    lambda a, b, m, i: fastad.log(1 + (a * a).sum()) * fastad.cos(b),
    lambda a, b, m, i: fastad.where(a > 0.1, fastad.sqrt(a.clamp(min=0)), b),
    lambda a, b, m, i: a.flip(0) * 0.7 + b[0] * 0.1,
    lambda a, b, m, i: m[i % SIZE] * fastad.sin(a) + b[(i + 1) % SIZE] * 0.1,
    lambda a, b, m, i: fastad.stack([a[0] * b[1], fastad.exp(-(a[2] ** 2)), b[0]]).tanh(),
    lambda a, b, m, i: func.grad(lambda z: fastad.cos(z * b).sum())(a),
    lambda a, b, m, i: a.cumsum(0) * 0.3,
    lambda a, b, m, i: b,
    lambda a, b, m, i: m[1] * 0.5,
]


def block(rng, depth):
    """A function from some vectors to a new one."""
    kind = rng.choice(["formula"] * 2 + ["scan", "scan", "while", "cond"]) if depth else "formula"
    first, second = rng.random(), rng.random()

    def two(values):
        return values[-1 - int(first**2 * len(values))], values[int(second * len(values))]

    if kind == "formula":
        formula = rng.choice(FORMULAS)
        return lambda lib, values, m, i: formula(*two(values), m, i)
    one, other = chain(rng, depth - 1), chain(rng, 0)
    if kind == "cond":

        def branch(lib, values, m, i):
            a, b = two(values)
            return lib.cond(
                a[0] > 0.05,
                lambda b: one(lib, [*values, b], m, i),
                lambda b: other(lib, [*values, b], m, i),
                (b,),
            )

        return branch
    if kind == "while":

        def repeated(lib, values, m, i):
            a, b = two(values)
            limit = 2.7 * fastad.sin(3.1 * b[1]) + 1.2
            body = lambda j, h: (j + 1, one(lib, [*values, h], m, j))  # noqa: E731
            return lib.while_loop(lambda j, h: j < limit, body, (0, a))[1]

        return repeated
    length, reverse = rng.choice([0, 1, 2, 3, 9]), rng.random() < 0.3
    checkpoint, reads = rng.choice([None, None, 2, 4]), rng.choice(["h", "y", "t", "hyt"])

    def scanned(lib, values, m, i):
        def step(carry, x):
            j, h, total = carry
            seen = [*values, x, h]
            term = other(lib, seen, m, j)
            return (j + 1, one(lib, seen, m, j), total + fastad.log1p(term**2).sum()), term

        a, b = two(values)
        xs = fastad.sin(fastad.arange(length, dtype=b.dtype)[:, None] + b)
        options = {"length": length, "reverse": reverse, "checkpoint": checkpoint}
        (_, h, total), ys = lib.scan(step, (0, a, 0.0), xs, **options)
        parts = {"h": h, "y": 0.2 * ys.sum(0), "t": 0.1 * total * b}
        return sum(map(parts.get, reads))

    return scanned


def chain(rng, depth):
    blocks = [block(rng, depth * (at == 0)) for at in range(rng.randint(1, 2))]

    def run(lib, values, m, i):
        for each in blocks:
            values = [*values, each(lib, values, m, i)]
        return values[-1]

    return run


def program(seed):
    rng = random.Random(seed)
    while "formula" in (outer := block(rng, rng.choice([1, 2, 2]))).__code__.co_freevars:
        pass

    def loss(lib, x, m):
        x, m = x * fastad.ones((), dtype=fastad.float64), fastad.as_tensor(m)
        return fastad.sin(outer(lib, [x.cos(), x], m, 1) + x).sum() + m[0, 0] * x[0]

    return loss


def both(f):
    return func.grad(f, argnums=(0, 1))


def second(f):
    return both(lambda x, m: sum((each**2).sum() for each in both(f)(x, m)))


def forward(f):
    return lambda x, m: func.jvp(f, (x, m), (x.cos(), m.sin()))


TRANSFORMS = {"value": lambda f: f, "gradient": both, "second": second, "forward": forward}


def flat(results):
    results = results if isinstance(results, tuple) else (results,)
    return np.concatenate([np.ravel(each.detach().numpy()) for each in results])


def check(seed, transform, is_mapped):
    """Compiled, it must give what Python does on several inputs, from one recording."""
    loss, rng = program(seed), np.random.default_rng(seed)
    ours, theirs = (
        TRANSFORMS[transform](lambda x, m, lib=lib: loss(lib, x, m)) for lib in (fastad, PYTHON)
    )
    plain = func.vmap(ours, in_dims=(0, None)) if is_mapped else ours
    compiled = fastad.compile(plain)
    for call in (compiled, compiled, compiled, plain):
        xs, m = (
            fastad.tensor(rng.normal(size=(2, SIZE))),
            fastad.tensor(rng.normal(size=(SIZE,) * 2)),
        )
        found = call(xs if is_mapped else xs[0], m)
        for at in range(1 + is_mapped):
            parts = found if isinstance(found, tuple) else (found,)
            own = tuple(each[at] for each in parts) if is_mapped else parts
            np.testing.assert_allclose(flat(own), flat(theirs(xs[at], m)), 1e-8, 1e-10)
    assert compiled.recordings == 1, compiled.explain()
    assert "unrolled" not in compiled.explain(), compiled.explain()


def case(seed):
    return seed, list(TRANSFORMS)[seed % 4], seed // 4 % 3 == 0


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        try:
            check(*case(seed))
        except Exception as error:
            print(case(seed), type(error).__name__, str(error).strip()[:600], flush=True)
