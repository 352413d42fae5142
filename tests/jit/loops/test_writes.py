"""Steps and branches that read and write tables: their values, and what a step of them costs."""

import math

import pytest
from loop_programs import PYTHON
from replay_checks import assert_close, tensor

import fastad
from fastad.graph.program import Opcode
from fastad.graph.tasks import Lookup, Loop, Repeat

ROWS, STEPS = 40, 9


def steps(lib, step, carry, xs):
    """The last carry plus the ys. The step also gets a counter."""

    def counted(state, x):
        carry, y = step(state[1], x, state[0])
        return (state[0] + 1, carry), y

    options = {"length": len(xs), "reverse": False, "checkpoint": None}
    (_, last), ys = lib.scan(counted, (0, carry), xs, **options)
    return (last**2).sum() + ys.sin().sum()


def filled_in_order(lib, table, xs):
    def step(table, x, i):
        table[i + 1, 2] = table[i, 2].clone().sin() * x + table[i // 2, i]
        return table, x

    return steps(lib, step, table.clone(), xs)


def read_in_a_branch(lib, table, xs):
    def step(level, x, i):
        level = lib.cond(x > 1, lambda: level * table[i, 1], lambda: level + table[0, 2], ())
        return level, level

    return steps(lib, step, xs[0], xs)


def written_in_a_branch(lib, table, xs):
    table = table.clone()

    def step(level, x, i):
        def write():
            table[i, 0] = table[i - 1, 1].clone() * x * level

        lib.cond(x > 1, write, lambda: None, ())
        return level * x.cos(), level * table[i, 0].clone()

    return steps(lib, step, xs[0], xs) + (table**2).sum()


def given_by_both_branches(lib, table, xs):
    def step(table, x, i):
        def write():
            table[i, :3] += x * table[i - 1, 1:4].clone()
            return table

        return lib.cond(x > 1, write, lambda: table, ()), x

    return steps(lib, step, table.clone(), xs)


def filled_by_an_inner_loop(lib, table, xs):
    table = table.clone()

    def row(level, x, i):
        def cell(total, y, j):
            table[i, j] = table[i - 1, j].clone().sin() * x + table[i, j - 1]
            return total + y, y

        return level, steps(lib, cell, level, xs[:3])

    return steps(lib, row, xs[0], xs) + (table**2).sum()


TABLES = [
    filled_in_order,
    read_in_a_branch,
    written_in_a_branch,
    given_by_both_branches,
    filled_by_an_inner_loop,
]


def arguments(seed):
    return tensor(seed, (ROWS, ROWS)), tensor(seed + 5, STEPS)


def widest(program, is_step=False):
    """The most elements that a loop, a lookup or a copy goes through in any repeated step."""
    sizes = [z // 8 for opcode, _, _, z in program.instructions.tolist() if opcode == Opcode.COPY]
    sizes += [math.prod(task.shape) for task in program.tasks if isinstance(task, Loop)]
    sizes += [task.width * task.tables for task in program.tasks if isinstance(task, Lookup)]
    loops = [task for task in program.tasks if isinstance(task, Repeat)]
    inner = [widest(task.program, is_step or task.body.length > 1) for task in loops]
    return max(inner + (sizes if is_step else []), default=0)


@pytest.mark.parametrize("loss", TABLES)
def test_a_gradient_through_a_table_costs_no_table_in_each_step(loss):
    compiled = fastad.compile(fastad.value_and_grad(lambda *args: loss(fastad, *args), (0, 1)))
    for args in map(arguments, range(2)):
        assert_close(compiled(*args), fastad.value_and_grad(loss, (1, 2))(PYTHON, *args))
    assert compiled.recordings == 1 and "unrolled" not in compiled.explain()
    program = compiled._tapes[0].executable.program
    assert widest(program) < 32
    assert program.arena_bytes < (STEPS - 1) * ROWS**2 * 8


def test_a_second_derivative_through_a_branch_that_writes():
    def curvature(lib):
        slope = fastad.grad(lambda xs, table: written_in_a_branch(lib, table, xs))
        return fastad.grad(lambda table, xs: slope(xs, table).sin().sum(), (0, 1))

    assert_close(fastad.compile(curvature(fastad))(*arguments(0)), curvature(PYTHON)(*arguments(0)))


@pytest.mark.parametrize("is_stacked", [False, True])
def test_a_step_may_write_to_its_carry_and_give_another(is_stacked):
    def diffuse(lib, start, xs):
        def step(heat, x, _):
            heat[0] = x
            heat = heat + 0.1 * heat.roll(1)
            return heat, heat if is_stacked else heat.sum()  # which the next step would change

        heat = start.clone()
        return steps(lib, step, heat, xs) + heat.prod()

    compiled = fastad.compile(fastad.value_and_grad(lambda *args: diffuse(fastad, *args), (0, 1)))
    for seed in range(2):
        args = tensor(seed, 4), tensor(seed, STEPS)
        assert_close(compiled(*args), fastad.value_and_grad(diffuse, (1, 2))(PYTHON, *args))
    assert ("unrolled" in compiled.explain()) == is_stacked


def test_a_step_may_write_one_element_of_its_carry():
    def relax(lib, start, xs):
        def step(state, x, _):
            state[2] = (state[2] * x).sin()
            return state, x

        return steps(lib, step, start.clone(), xs)

    args = tensor(0, 4), tensor(1, STEPS)
    assert_close(fastad.compile(lambda *args: relax(fastad, *args))(*args), relax(PYTHON, *args))
