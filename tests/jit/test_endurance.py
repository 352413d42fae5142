"""Long runs, long tapes and impossible sizes neither crash nor leak."""

import numpy as np
import pytest
from processes import run_program
from replay_checks import assert_close, parameter

import fastad
from fastad.graph import tape
from fastad.graph.passes.pipeline import build_program
from fastad.graph.primitives import basic as p


def test_four_threads_share_a_function_from_the_first_call_of_a_process(empty_cache):
    run_program("""
        import sys, threading
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, fastad

        f, start = fastad.compile(fastad.grad(lambda x: (x**3).sum())), threading.Barrier(4)

        def work(number):
            start.wait()
            for call in range(300):
                x = np.full(3 + call % 2 * 5000, float(number + call))
                assert (f(x) == 3 * x * x).all()

        sys.setswitchinterval(1e-4)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
        assert f.recordings == 2
    """)


def test_memory_is_flat_over_replays_and_bounded_over_shapes():
    growths = run_program("""
        import gc, numpy as np, psutil, fastad
        from fastad.kernels.cpu import loading
        from fastad.kernels.runtime import thread_pool_ir
        from fastad.kernels.cpu import native, target

        def growth(work, warming, measured):
            resident = []
            for counts in warming, measured:
                for count in counts:
                    work(count)
                gc.collect()
                resident.append(psutil.Process().memory_info().rss)
            print(resident[1] - resident[0])

        f, x = fastad.compile(fastad.value_and_grad(lambda x: (x * x).sum())), np.ones(9)
        growth(lambda _: f(x), range(1000), range(200_000))
        assert f.recordings == 1

        # Each tape has a kernel of its own, and an arena of 160 KB.
        g = fastad.compile(lambda x: x.cumsum(0)[-1], strict=True)
        growth(lambda n: [g(np.ones(20_000 + n)) for _ in "12"], range(100), range(100, 300))
        assert g.recordings == 300
        del f, g
        gc.collect()
        assert len(loading._loaded) < 5

        code = native.assemble(thread_pool_ir.SOURCE, target.host())
        growth(lambda _: native.Kernel(code), range(200), range(1000))
    """)
    replays, shapes, kernels = map(int, growths.split())
    assert replays < 500_000
    assert shapes < 8_000_000
    assert kernels < 3_000_000


@pytest.mark.parametrize(
    ("shape", "wrapper"), [((), ""), ((3,), ""), ((), "fastad.compile")], ids=str
)
def test_a_chain_of_100_000_operations_is_differentiated_and_freed(shape, wrapper):
    run_program(f"""
        import gc, numpy as np, fastad

        def chain(x):
            for _ in range(50_000):
                x = x * 0.99999 + 1e-5
            return x.sum()

        f, factor = {wrapper}(fastad.value_and_grad(chain)), 0.99999**50_000
        for start in (2.0, 3.0) if hasattr(f, "recordings") else (2.0,):
            value, slope = f(x := np.full({shape}, start))
            np.testing.assert_allclose(value, (1 + (x - 1) * factor).sum(), rtol=1e-9)
            np.testing.assert_allclose(slope, factor, rtol=1e-9)
        assert getattr(f, "recordings", 1) == 1
        del f
        gc.collect()
    """)


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_a_long_chain_keeps_its_values_for_backward_in_few_arrays(shape):
    def chain(x):
        for _ in range(700):
            x = x.sin() * 1.001
        return x.sum()

    f = fastad.compile(chain, strict=True)
    for seed in range(2):
        x = parameter(seed, shape)
        assert_close(fastad.autograd.grad(f(x), x), fastad.autograd.grad(chain(x), x))
    assert f.recordings == 1
    assert len(f._tapes[0].tape.outputs) < 5


def test_an_endless_recording_stops_and_leaves_the_function_usable(monkeypatch):
    @fastad.compile
    def count(x, end):
        while end is None:
            x = x + 1
        return x + end

    assert tape.MAX_ROWS > 2_000_000
    monkeypatch.setattr(tape, "MAX_ROWS", 1000)
    with pytest.raises(fastad.ReplayError, match=r"limit of 1,000 rows at .*test_endurance.py"):
        count(1.0, None)
    assert (count(1.0, 2), count(2.0, 2), count.recordings) == (3, 4, 1)


HUGE = 10**15
IMPOSSIBLE = {
    "zeros": lambda: fastad.zeros(HUGE),
    "arange": lambda: fastad.arange(HUGE),
    "rand": lambda: fastad.rand(HUGE),
    "rand of short axes": lambda: fastad.rand([100] * 8),
    "eye": lambda: fastad.eye(10**8),
    "broadcast": lambda: fastad.ones(1, 1).expand(10**8, 1) * fastad.ones(1).expand(10**8),
    "uncountable": lambda: fastad.randn(10**10, 10**10),
    "uncountable range": lambda: fastad.arange(1e30),
    "sum": lambda: fastad.ones(1).expand(HUGE).sum(),
    "contiguous": lambda: fastad.ones(1).expand(HUGE).contiguous(),
    "recorded": lambda: fastad.compile(lambda x: x + fastad.zeros(HUGE))(np.ones(1)),
    "result": lambda: fastad.compile(lambda x: x.expand(HUGE))(np.ones(1)),
}


@pytest.mark.parametrize("name", IMPOSSIBLE)
def test_an_impossible_allocation_is_a_memory_error(name):
    with pytest.raises(MemoryError):
        IMPOSSIBLE[name]()


def test_an_impossible_arena_is_a_memory_error():
    huge, dtype, shape = tape.FlatTape(), np.dtype("f8"), (10**7, 10**7)
    row = huge.append(p.expand, [huge.add_input((), dtype)], shape, shape, dtype)
    for _ in range(3):
        row = huge.append(p.matmul, [row, row], None, shape, dtype)
    huge.outputs = [huge.append(p.total, [row], (0, 1), (), dtype)]
    with pytest.raises(MemoryError):
        build_program(huge)
