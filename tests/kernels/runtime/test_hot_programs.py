"""A program that has been compiled further gives the bits that the interpreter gave."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastad
from fastad.common.dtypes import BOOL, COMPLEX, SUPPORTED
from fastad.graph.passes.pipeline import build_program
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import PRIMITIVES, Family
from fastad.graph.program import Opcode
from fastad.graph.tape import FlatTape
from fastad.kernels.cpu import stretches
from fastad.kernels.runtime import executable
from fastad.kernels.runtime.executable import HOT_REPLAYS

DTYPES = sorted(SUPPORTED - COMPLEX, key=str)  # kernels see only real pairs


def recurrence(p, seen):
    u, v, error = p[0], p[1], 0
    for row in seen:
        u, v = u + 0.1 * fastad.sin(v) / (1 + u * u), -v * p[2] + abs(u - row[0])
        error = error + (u - row[1]) ** 2 + (row * v).sum()
    return error


def is_promoted(compiled):
    return Opcode.STRETCH in compiled._tapes[0].executable._code[:, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_bits_stay_the_same(dtype):
    rng = np.random.default_rng(0)
    inputs = [(rng.random(3, dtype), rng.random((60, 2), dtype)) for _ in range(3)]
    inputs.append((np.array([np.inf, -0.0, 0], dtype), inputs[0][1]))
    step = fastad.compile(fastad.value_and_grad(recurrence, (0, 1)))

    def results():
        outcomes = (step(*arguments) for arguments in inputs)
        return [np.hstack([value, p, seen.ravel()]) for value, (p, seen) in outcomes]

    cold = results()
    assert not is_promoted(step)
    for _ in range(HOT_REPLAYS):
        step(*inputs[0])
    assert is_promoted(step)
    np.testing.assert_array_equal(results(), cold)
    assert step.recordings == 1


def edge_values(dtype):
    if dtype.kind == "f":
        tiny = np.finfo(dtype).smallest_subnormal
        return np.array([0.0, -0.0, 1.5, -2, tiny, np.inf, -np.inf, np.nan, -np.nan], dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    # Integers move through the registers of floats, where these would be signalling NaNs.
    signalling = [0x7F800001, 0x7FF0000000000001]
    return np.array([0, 1, -1, 3, np.iinfo(dtype).min, *signalling]).astype(dtype)


def every_scalar_operation(dtype):
    """A tape that applies each to its two inputs, and to values that are in registers."""
    tape = FlatTape()
    x, y, condition = (tape.add_input((), each) for each in (dtype, dtype, BOOL))
    u, v = (tape.append(p.where, (condition, *pair), None, (), dtype) for pair in [(x, y), (y, x)])
    for operands in (x, y), (u, v), (x, v), (u, y):
        for each in PRIMITIVES:
            if (
                each.family is Family.ELEMENTWISE
                and each is not p.where
                and dtype in (each.dtypes or ())
            ):
                arity = getattr(each.compute, "nin", None) or each.compute.__code__.co_argcount
                with np.errstate(all="ignore"):
                    result = np.asarray(each.compute(*np.ones((arity, 1), dtype))).dtype
                tape.outputs.append(tape.append(each, operands[:arity], None, (), result))
    tape.outputs += [tape.append(p.cast, (u,), to, (), to) for to in DTYPES]
    return tape


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_scalar_operation_keeps_its_bits(dtype, monkeypatch):
    monkeypatch.setattr(stretches, "_SHORTEST", 1)
    tape = every_scalar_operation(dtype)
    cases = list(itertools.product(edge_values(dtype), edge_values(dtype), [False, True]))
    monkeypatch.setattr(executable, "HOT_REPLAYS", len(cases) + 1)
    program, rows = executable.CpuExecutable(build_program(tape)), tape.rows()

    def bits(case):
        arrays = program.scratch_arrays([np.array(value) for value in case])
        assert program.run(arrays) == 0
        results = zip(tape.outputs, arrays[len(case) :], strict=True)
        return [(rows[row][:2], array.tobytes().hex()) for row, array in results]

    cold = list(map(bits, cases))
    assert Opcode.STRETCH not in program._code[:, 0]
    for case, expected in zip(cases, cold, strict=True):
        assert bits(case) == expected, case
    assert Opcode.STRETCH in program._code[:, 0]


def test_float16_scalars_are_added_in_place_in_a_hot_program():
    step = fastad.compile(
        fastad.grad(lambda x: x.sum() + sum(x[i] * x[i:].sum() for i in range(9)))
    )
    x = np.arange(9, dtype=np.float16)
    gradients = [step(x).tolist() for _ in range(HOT_REPLAYS + 5)]
    assert is_promoted(step)
    assert gradients == [(1 + x + x.sum()).tolist()] * len(gradients)


def test_callers_on_several_threads_pass_through_the_promotion(empty_cache):
    step, seen = fastad.compile(fastad.grad(recurrence)), np.linspace(0, 1, 40).reshape(20, 2)
    starts = [np.array([0.1 * i, 0.5, 0.25]) for i in range(4)]
    step(starts[0], seen)
    expected = [step(start, seen).tobytes() for start in starts]
    with ThreadPoolExecutor(4) as callers:
        found = list(callers.map(lambda start: step(start, seen).tobytes(), starts * 200))
    assert found == expected * 200
    assert is_promoted(step)


def test_guards_and_writes_hold_in_a_hot_program():
    total = fastad.zeros((), dtype=fastad.float64)

    @fastad.compile
    def step(x):
        for _ in range(20):
            x = x * 1.0625 - 0.0625 * x
        total.add_(1)
        y = x if x > 0 else -x
        for _ in range(20):
            y = y + x
        return y

    assert [step(2.0) for _ in range(2 * HOT_REPLAYS)] == [42] * 2 * HOT_REPLAYS
    assert is_promoted(step)
    assert step(-2.0) == -38
    assert (total.item(), step.recordings) == (2 * HOT_REPLAYS + 1, 2)
