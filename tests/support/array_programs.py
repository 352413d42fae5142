"""Random NumPy programs with views, aliases, augmented assignment and mixed dtypes.

Plain Python on NumPy's arrays says what each must give. Each is also refactored in ways that mean
nothing to Python. For more seeds than the tests try, run `python array_programs.py 0 5000`. With a
third number, only every so many seeds are compiled too, which is most of the cost.
"""

import random
import re
import sys
import types
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np

import fastad
from fastad.core.calls import run_eagerly

PARAMETERS = ["x", "m", "single", "whole", "pixels", "counts", "number", "scalar", "stamps"]
CAPTURED = {
    "DOUBLE": np.array([0.7, -1.3, 0.4, 1.9]),
    "SINGLE": np.array([1.5, 0.3, -0.8, 1.1], np.float32),
    "WHOLE": np.array([3, -1, 0, 2], np.int16),
    "COUNTS": np.array([5, 0, 9, 2], np.uint32),
}


def arguments(seed):
    rng = np.random.default_rng(seed)
    return [
        rng.uniform(-2, 2, 4),
        rng.uniform(-2, 2, (4, 4)),
        rng.uniform(-2, 2, 4).astype(np.float32),
        rng.permutation(4) - 1,
        rng.permutation(np.array([0, 3, 130, 255], np.uint8)),
        rng.integers(0, 9, 4).astype(np.uint16),
        float(rng.uniform(0.5, 2)),
        np.float64(rng.uniform(0.5, 2)),
        1_700_000_000 + rng.permutation(4),
    ]


# In these, A is any variable, I an index, O an operator, N a number, and E an expression.
INDICES = """0; 1; -1; 1:; :2; ::2; ::-1; 2::-1; ...; :, 1; 1, 2; 1, ::-1; ::-1, 1:; None; 0, ...
    [2, 0]; [1, 1, 3]; [0, 1, 0, 2]; :, [3, 3, 0]; [0, 0], [1, 1]; 0, None, [1, 2]; whole
    DOUBLE > 0; x > 0.1; np.argmax(x); 1:3; -2:; 1:2:-1"""
NUMBERS = """2; 3; -1; 0.5; 0.1; True; 300; np.float64(0.3); np.float32(1.7); np.int64(2); number
    scalar; DOUBLE; SINGLE; WHOLE; COUNTS; DOUBLE[1]; SINGLE[0]; [1, 2, 0, 1]"""
VIEWS = """A; A[I]; A[I]; A[I]; A.T; A.reshape(-1); A.reshape(2, -1); A.ravel(); np.ravel(A, "F")
    np.flip(A); np.fliplr(A); np.rot90(A); np.rot90(A, 3); np.einsum("ii->i", A); A.view()
    np.einsum("ij->ji", A); A.transpose(); A.swapaxes(0, 1); np.atleast_2d(A); A.squeeze(); A.real
    np.split(A, 2)[1]; np.diag(A); A.diagonal(); np.expand_dims(A, 0); np.rollaxis(A, 1)
    sliding_window_view(A, 2, -1); np.broadcast_to(A, (2, 4)); A.astype(float, copy=False)
    next(iter(A)); list(reversed(A))[0]"""
COPIES = """A.copy(); copy.copy(A); copy.deepcopy([A])[0]; np.copy(A); A.flatten(); +A; -A; abs(A)
    A.astype(float); A.astype(np.float32); np.zeros_like(A); np.ones_like(A, float); np.roll(A, 1)
    np.zeros(4); np.ones((4, 4)); np.zeros(4, like=x); np.stack([A, A]); np.take(A, [1, 0])
    np.concatenate([A, A])[2:6]; np.tile(A, 1); np.sort(A)"""
FORMULAS = """A O A; A O A; A O N; A O N; N O A; A[I] O A; A[I] O N; A / N; A / (abs(A) + 2); A ** 2
    (A O N) O A; A @ A; A.dot(A); np.outer(A, A); np.sin(x) O A; np.tanh(A * 0.1); A.sum(); sum(A)
    A.mean(); A.sum(0); A.max(); A.min(axis=0); A.std(ddof=1); A.var(axis=0); np.var(A); A.cumsum()
    A.mean(axis=-1, keepdims=True); A.clip(-0.77, 1.23); np.maximum(A, 0.37); A > 0.37; A < 256
    A >= -1.01; np.where(A > 0.37, A, N); 1 - (A > 0.37); (A > 0.37) + (A < 1.01); whole // 2
    (A > 0.37).mean(); stamps - 1_700_000_000.5; (stamps * 0.5 - 850_000_000) * A; pixels / 255
    pixels > -1; np.dot(A, A); np.sum(A * A); max(A[0], A[1]); operator.mul(N, A); np.add(N, A)
    (number > 1) + (number > 0.1); np.linalg.norm(A + 0.01); np.diff(A); np.trace(A)"""
AMBIGUOUS = "A.std(); A.max(0); A.repeat(2); A.transpose(0, 1)"
WRITES = """A O= A; A O= N; A O= E; A O= E; A /= 2; A[I] = E; A[I] = A[I]; A[I] = N; A[I] O= E
    A[I] O= N; A[0], A[1] = A[1], A[0]; A.fill(0.5); np.multiply(A, N, out=A); A.sort(axis=0)
    np.fill_diagonal(A, A); np.add.at(A, [0, 0, 1], N); A[:] = A[::-1]; np.copyto(A, A)
    for each in A: each O= N; for i in range(1, 3): A[i] O= A[i - 1]"""
# Many of these are names of a tensor's methods too.
NAMES = "t dim exp grad clone data add_ log diff norm operator_ tensor size mm sub neg cfg_ T det"


def listed(text):
    return [each.strip() for each in re.split("[;\n]", text)]


class Program(NamedTuple):
    lines: list[str]
    variables: list[str]
    helpers: tuple[str, ...] = ()

    def __str__(self):
        body = [*self.lines, f"return {', '.join(self.variables)}"]
        start = f"def f({', '.join(self.variables[: len(PARAMETERS)])}):"
        return "\n".join([*self.helpers, "\n    ".join([start, *body])])

    def function(self):
        world = {"np": np, "cfg": types.SimpleNamespace(t=0, dim=0)}
        world |= {name: array.copy() for name, array in CAPTURED.items()}
        imports = "import copy, operator\nfrom numpy.lib.stride_tricks import sliding_window_view"
        exec(f"{imports}\n{self}", world)
        return world["f"]


def filled(rng, template, variables):
    def choice(match):
        if match[0] == "A":  # most often a recent one, so that aliases meet
            usable = [name for name in variables if name != "stamps"]
            return rng.choice(usable[len(PARAMETERS) - 1 :][-3:] * 6 + usable + ["x", "m"] * 3)
        if match[0] == "O":
            return rng.choice("+-*")
        table = {"I": INDICES, "N": NUMBERS, "E": f"{FORMULAS}; {VIEWS}"}[match[0]]
        return filled(rng, rng.choice(listed(table)), variables)

    return re.sub(r"\b[AIONE]\b", choice, template)


def is_tame(program):
    """Whether NumPy runs it without a word, and its values stay where rounding is small."""
    try:
        with warnings.catch_warnings(action="error"):
            results = [program.function()(*arguments(seed)) for seed in (0, 1)]
    except Exception:
        return False
    return all(
        isinstance(value, np.ndarray | np.generic | int | float)
        and (name == "stamps" or np.all(np.abs(np.float64(value)) < 1000))
        and np.size(value) <= 64
        and np.asarray(value).dtype not in ("float16", "uint32", "uint64")
        and (name == "counts" or np.asarray(value).dtype != "uint16")
        for values in results
        for name, value in zip(program.variables, values, strict=True)
    )


def program(seed):
    rng, made = random.Random(seed), Program([], PARAMETERS)
    length = rng.randint(3, 10)
    while len(made.lines) < length:
        tables = VIEWS, COPIES, FORMULAS, WRITES, AMBIGUOUS
        (table,) = rng.choices(tables, (20, 15, 25, 60 * bool(made.lines), 0.3))
        line, new = filled(rng, rng.choice(listed(table)), made.variables), []
        if table is not WRITES:
            new = [f"v{len(made.variables)}"]
            line = f"{new[0]} = {line}"
        if not line.startswith(("counts", "for each in counts")) and is_tame(
            longer := Program([*made.lines, line], made.variables + new)
        ):
            made = longer
    return made


def refactored(made, seed):
    """With a line moved to a function, names that have no use, and other names for variables."""
    rng, lines = random.Random(seed), list(made.lines)
    at = rng.randrange(len(lines))
    used = [name for name in made.variables if re.search(rf"\b{name}\b", lines[at])]
    assigned = re.match(r"(\w+) ([-+*/]?)= ", lines[at])
    given = ", ".join(name for name in used if not assigned or assigned[2] or name != assigned[1])
    helper = f"def step({given}):\n    {lines[at]}\n    return {assigned and assigned[1]}"
    lines[at] = f"{assigned[1]} = step({given})" if assigned else f"step({given})"
    lines.insert(0, rng.choice(["fastad.pi, math.e", "cfg.t, cfg.dim", "import fastad.nn"]))
    new = dict(zip(made.variables, rng.sample(NAMES.split(), len(made.variables)), strict=True))

    def renamed(text):
        return re.sub(r"(?<![.\w\"])\w+", lambda word: new.get(word[0], word[0]), text)

    helpers = "import math, fastad", renamed(helper)
    return Program([*map(renamed, lines)], [*new.values()], helpers)


def difference(found, expected, tolerance, is_typed=True):
    for place, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        is_alike = ours.shape == theirs.shape and (ours.dtype == theirs.dtype or not is_typed)
        if not is_alike or not np.allclose(ours, theirs, tolerance, tolerance):
            return f"value {place} is {ours!r}, not {theirs!r}"
    return None


def total(values):
    """A loss in which each element of each floating value has a weight of its own."""
    floats = [np.ravel(value) for value in values if np.result_type(value).kind == "f"]
    joined = np.concatenate(floats)
    return joined @ np.cos(np.arange(len(joined)))


def slope(loss, seed, step):
    """Along `step`, by differences. It is None at a kink, or where float32 makes them noisy."""

    def at(h):
        x, m, *rest = arguments(seed)
        return loss(x + h * step[0], m + h * step[1:], *rest)

    slopes = [(at(h) - at(0)) / h for h in (1e-6, -1e-6, 3e-7)]
    return np.mean(slopes[:2]) if np.ptp(slopes) < 1e-4 * (1 + abs(slopes[0])) else None


def faults(made, replays):
    """How it differs from Python, alone and differentiated, and if it `replays`, compiled too."""
    f, text = made.function(), "\n".join([*made.helpers, *made.lines])
    is_single = re.search(rf"SINGLE|float32|\b{made.variables[2]}\b", text)
    tolerance, seeds = 1e-3 if is_single else 1e-9, (0, 1) if replays else (0,)

    def alone(*given):
        values = f(*given)
        return values[:5] + values[len(PARAMETERS) :]

    def loss(x, m, *rest):
        return total(alone(x.copy(), m.copy(), *rest))

    transformed = fastad.compile(alone) if replays else lambda *a: run_eagerly(alone, a, {})
    for seed in seeds:
        ours, theirs = arguments(seed), arguments(seed)
        # Beside uint16, NumPy's functions may give float64 for float32.
        is_typed = not is_single or not re.search(rf"\b{made.variables[5]}\b", text)
        yield difference(transformed(*ours), alone(*theirs), tolerance, is_typed)
        yield difference(ours, theirs, tolerance)
    both = fastad.value_and_grad(loss, argnums=(0, 1))
    both, step = fastad.compile(both) if replays else both, np.sin(np.arange(20.0)).reshape(5, 4)
    for seed in seeds:
        value, gradients = both(*arguments(seed))
        yield difference([value], [loss(*arguments(seed))], 10 * tolerance)
        if (expected := slope(loss, seed, step)) is not None and not is_single:
            yield difference([np.vdot(np.vstack(gradients), step)], [expected], 1e-4)


def outcome(made, replays):
    """Whether it is "right", "loud" or "wrong", and why."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fault = next(filter(None, faults(made, replays)), None)
        except Exception as error:
            return "loud", str(error.__cause__ or error)
    if fault and not any("as in torch" in str(each.message) for each in caught):
        return "wrong", fault
    return ("loud", str(caught[0].message)) if fault else ("right", "")


class Careful(np.ndarray):
    def __setitem__(self, index, value):
        super().__setitem__(index, np.copy(value))


def trips_numpy(made):
    """For `m[1] = m[:, 3]`, NumPy 2 reads an element after it has overwritten it."""
    careful = [each.view(Careful) if np.ndim(each) else each for each in arguments(0)]
    return difference(made.function()(*careful), made.function()(*arguments(0)), 1e-5, False)


def judged(seed, replays):
    """The outcome of a seed. It is wrong too if refactoring changes it.

    But a subroutine cannot replace its caller's array, so there `array += x` may start to raise.
    """
    made = program(seed)
    other = refactored(made, seed)
    (verdict, why), (other_verdict, other_why) = outcome(made, replays), outcome(other, False)
    if verdict == "wrong" and trips_numpy(made):
        return "void", str(made)
    if verdict == "wrong" or (other_verdict == verdict or "write to a NumPy array" in other_why):
        return verdict, f"{why}\n{made}"
    return "wrong", f"it is {verdict}, but refactored {other_verdict}: {other_why}\n{other}"


if __name__ == "__main__":
    verdicts, causes = Counter(), {}
    first, stop, every = map(int, [*sys.argv, 1][1:4])
    for seed in range(first, stop):
        verdict, why = judged(seed, replays=seed % every == 0)
        verdicts[verdict] += 1
        if verdict == "wrong":
            print(f"==== seed {seed}: {why}\n", flush=True)
        elif verdict == "loud":
            causes.setdefault(why.partition("\n")[0][:80], []).append(seed)
    for cause, seeds in sorted(causes.items(), key=lambda item: -len(item[1])):
        print(f"{len(seeds):5} loud, first seed {seeds[0]}: {cause}")
    print(dict(verdicts))
    sys.exit("wrong" in verdicts)
