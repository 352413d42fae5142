"""Every workload, grouped with each of its peers that is installed: `pytest --benchmark-only`."""

import pytest
from cliffs import CLIFFS
from loops import RECURRENCES
from peers import check, is_installed, prepare
from problems import PROBLEMS
from sizes import batches, sweep
from timing import ROUNDS, bare_rounds
from workloads import WORKLOADS

CASES = [
    (name, library)
    for name, workload in WORKLOADS.items()
    for library in ("fastad", "fastad-eager", "torch", *workload.peers)
    if is_installed(library)
] + [(name, "fastad-rolled") for name in RECURRENCES]


@pytest.mark.benchmark(warmup=True, warmup_iterations=1000, max_time=0.5)
@pytest.mark.parametrize(("name", "library"), CASES)
def test_gradient(benchmark, name, library):
    call = prepare(library, WORKLOADS[name])
    check(call, WORKLOADS[name])
    benchmark.group = name
    benchmark(call)


@pytest.mark.benchmark(max_time=0.5)
@pytest.mark.parametrize("library", list(filter(is_installed, ["fastad", "jax", "torch"])))
@pytest.mark.parametrize("name", [*PROBLEMS, *CLIFFS])
def test_problem_or_cliff(benchmark, name, library):
    case = (PROBLEMS | CLIFFS)[name]
    check(call := prepare(library, case), case)
    for _ in range(100 if library == "fastad" else 0):  # until its tape is hot
        call()
    benchmark.group = name
    benchmark(call)


@pytest.mark.parametrize("name", ["logistic", "policy"])
def test_a_first_pass_over_a_hundred_batch_sizes(benchmark, name):
    benchmark.group = f"{name} at many sizes"
    benchmark.pedantic(sweep, setup=lambda: (batches(name, range(41, 141)), {}), rounds=3)


@pytest.mark.parametrize("name", ["logistic", "policy"])
def test_a_later_pass_over_a_hundred_batch_sizes(benchmark, name):
    benchmark.group = f"{name} at many sizes"
    benchmark.pedantic(sweep, batches(name, range(41, 141)), rounds=20, warmup_rounds=1)


class WorkerClock:
    """Advances by the time that one call took in the other process."""

    now = 0.0

    @classmethod
    def read(cls):
        return cls.now


@pytest.mark.benchmark(timer=WorkerClock.read)
@pytest.mark.parametrize("name", WORKLOADS)
def test_gradient_in_a_bare_process(benchmark, name):
    with bare_rounds(name) as next_round:

        def advance():
            WorkerClock.now += next_round()

        benchmark.group = name
        benchmark.pedantic(advance, rounds=ROUNDS)
    assert WorkerClock.now > 0
