"""CUDA kernels compile and assemble for real GPUs, which needs neither a GPU nor its driver."""

import os
import re
import subprocess
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
from cuda.pathfinder import find_nvidia_binary_utility
from cuda_harness import STORED, applications, loop_of, ptx_for_each, with_compiler

import fastad
from fastad.common.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64
from fastad.graph.passes import fuse
from fastad.graph.primitives.scans import Walk
from fastad.graph.program import ARITHMETIC, Opcode
from fastad.graph.tasks import Lookup, Loop, Nonzero, Product, Result, Routine, Term
from fastad.kernels.cache import stored
from fastad.kernels.cuda.generate import plan
from fastad.kernels.cuda.language.compiler import ENTRY, compile_cubin
from fastad.kernels.cuda.plans.instructions import plan_copy, plan_guard, plan_scalars
from fastad.kernels.cuda.schedule import build_gpu_program

RACE = "schools rosenbrock logistic ode mixture policy quantile lstm chain classifier"
CAPABILITIES = (8, 0), (9, 0)


@cache
def ptxas():
    """Its path, and its version."""
    path = find_nvidia_binary_utility("ptxas")
    assert path, "ptxas is missing: it comes with the test extra, in nvidia-cuda-nvcc"
    return path, subprocess.check_output([path, "--version"], text=True)


def report_on(ptx, architecture):
    """What ptxas says as it assembles this. A later run finds that in the cache."""
    path, version = ptxas()
    options = ["-v", f"-arch={architecture}", "-o", os.devnull, "-"]

    def assemble():
        done = subprocess.run([path, *options], input=ptx.encode(), capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stderr

    return stored(f"{version} {options} {ptx}", assemble).decode()


@cache
def assembled(launch):
    """The PTX for both capabilities, and the most registers that ptxas needs. It spills none."""
    texts, registers = with_compiler(ptx_for_each, launch, CAPABILITIES), []
    for ptx, (major, minor) in zip(texts, CAPABILITIES, strict=True):
        assert f".target sm_{major}{minor}" in ptx
        report = report_on(ptx, f"sm_{major}{minor}")
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, launch.source
        registers += map(int, re.findall(r"Used (\d+) registers", report))
    return "".join(texts), max(registers)


def check(plans, may_use_float64):
    for launch in (launch for each in plans for launch in each.launches):
        ptx, _ = assembled(launch)
        assert may_use_float64 or ".f64" not in ptx, launch.source


@pytest.mark.parametrize("name", RACE.split())
def test_every_kernel_of_the_race(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "bench")
    from peers import _torch_maths
    from workloads import WORKLOADS

    parameters, data = WORKLOADS[name].inputs(np.random.default_rng(0))
    loss = partial(WORKLOADS[name].loss, _torch_maths(fastad))
    compiled = fastad.compile(fastad.value_and_grad(loss, tuple(range(len(parameters)))))
    compiled(*parameters, *data)
    program = build_gpu_program(compiled._tapes[0].tape, {})
    scalars = program.instructions[np.isin(program.instructions[:, 0], [*ARITHMETIC, Opcode.COPY])]
    plans = [*map(plan, program.tasks), plan_scalars(scalars)]
    check(plans, may_use_float64=parameters[0].dtype == FLOAT64)


@pytest.mark.parametrize("dtype", STORED, ids=str)
def test_every_elementwise_primitive(dtype):
    chosen = [each for each in applications(dtype) if each[2] != FLOAT64]
    # Beyond 10^5, libdevice reduces an angle by way of float64.
    angles = [each for each in chosen if each[0].name in ("sin", "cos", "tan")]
    check([plan(loop_of(angles, 1))] if angles else [], True)
    others = [each for each in chosen if each not in angles]
    check([plan(loop_of(others, 1))], dtype == FLOAT64)


def test_the_other_kernels():
    terms = Term("load", BOOL, (0,)), Term("cast", np.dtype("int8"), (0,))
    results = Result(0, 1, "maximum"), Result(1, 2, "minimum")
    tasks = [
        Loop((3, 2**32), ((2**32, -1), (1, 0), (0, 0)), terms, results),
        *(Lookup(name, FLOAT32, 7, 99, 3, 2) for name in ("take", "put", "put_add")),
        *(Lookup("put_add", dtype, 7, 99, 1) for dtype in (BOOL, FLOAT16, np.dtype("int32"))),
        Nonzero(50, 9),
        Routine("recurrence", Walk(-1, True), ((99,), (98,), (99,)), (FLOAT32,) * 3),
    ]
    check([*map(plan, tasks), plan_copy(4000), plan_guard(8)], False)
    check([plan(Lookup("put_add", FLOAT64, 7, 99, 1))], True)


def test_the_most_reductions_that_are_fused_fit_in_shared_memory():
    count, load = fuse._LOOP_STATEMENTS, Term("load", FLOAT64, (0,))
    results = tuple(Result(0, 1 + i, "add") for i in range(count))
    check([plan(Loop((1024,), ((1,), *[(0,)] * count), (load,), results))], True)


def test_a_product_is_rounded_before_it_is_added():
    """Or a value that two kernels both compute might not equal itself."""
    terms = Term("load", FLOAT32, (0,)), Term("mul", FLOAT32, (0, 0)), Term("add", FLOAT32, (0, 1))
    (launch,) = plan(Loop((), ((), ()), terms, (Result(2, 1, None),))).launches
    ptx, _ = assembled(launch)
    assert "mul.rn.f32" in ptx and "fma" not in ptx


def test_a_large_product_keeps_its_sums_in_registers():
    (launch,) = plan(Product(FLOAT32, (), 4096, 4096, 4096, (4096, 1), (4096, 1))).launches
    ptx, registers = assembled(launch)
    assert ".f64" not in ptx and ".local" not in ptx
    assert ptx.count("fma.rn.f32") == len(CAPABILITIES) * 8 * 8 * 8
    assert registers <= 128  # any more, and a processor could hold only one block


def test_a_cubin_needs_no_driver():
    cubin = with_compiler(compile_cubin, plan_guard(8).launches[0], (9, 0))
    assert cubin.startswith(b"\x7fELF") and ENTRY.encode() in cubin
