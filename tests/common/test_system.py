"""Kernels load and run whatever the operating system, and however a process lays out its memory."""

import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from processes import run_program

import fastad
from fastad.common import system
from fastad.kernels.cpu import target


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's order of mappings")
def test_kernels_load_and_call_each_other_across_a_large_array():
    run_program("""
        import mmap, numpy as np, fastad

        def f(a):  # calls LAPACK, malloc and, once it is hot, other kernels
            x = fastad.linalg.eigvalsh(a).sum()
            for _ in range(20):
                x = x.tanh() + 1
            return x

        g, near, far = fastad.compile(f), np.eye(12), np.eye(13) / 13
        g(near), g(near)
        data, pages = np.zeros(5 << 30, np.uint8), []  # never touched, so it takes no memory
        # Leave one free page on the far side of the array, as loading many kernels does by chance.
        for _ in range(30_000):  # where addresses ascend, as under qemu, none is ever lower
            pages.append(mmap.mmap(-1, mmap.PAGESIZE))
            if np.frombuffer(pages[-1]).ctypes.data < data.ctypes.data:
                break
        pages[0].close()
        for a in far, near:
            np.testing.assert_allclose([g(a) for _ in range(150)], f(fastad.tensor(a)).item())
    """)


@pytest.mark.parametrize(
    "call",
    [
        "a @ a.T",
        "a.float() @ a.float()",
        "a.sort().values + a[0, :40].sort().values[0]",
        "a.sum(0) + a.logsumexp(1) + a.cumsum(0) + a.sin().lgamma()",
        "fastad.nn.functional.conv2d(a.view(1, 9, 200, 200), a[:9, :81].reshape(9, 9, 3, 3))",
        "fastad.linalg.solve(a[:9, :9], a[:9]) + fastad.linalg.qr(a[:, :9])[0].T",
    ],
)
def test_a_replay_runs_on_a_stack_of_128_kb(call):
    run_program(f"""
        import threading, numpy as np, fastad
        from concurrent.futures import ThreadPoolExecutor

        fastad.set_num_threads(1)
        f = fastad.compile(lambda a: {call}, strict=True)
        a = np.random.default_rng(0).random((600, 600))
        _, expected = f(a), f(a)
        threading.stack_size(128 << 10)
        with ThreadPoolExecutor(3) as callers:
            assert all((found == expected).all() for found in callers.map(f, [a] * 3))
    """)


def test_a_chosen_cache_folder_needs_no_platformdirs(monkeypatch, tmp_path):
    monkeypatch.setenv("FASTAD_CACHE_DIR", str(tmp_path))
    run_program("""
        import sys
        sys.modules["platformdirs"] = None
        import fastad.kernels.cache
        assert fastad.kernels.cache.stored("name", lambda: b"code") == b"code"
    """)
    assert any((tmp_path / "kernels").iterdir())


def test_the_default_cache_folder_is_the_users(monkeypatch):
    monkeypatch.delenv("FASTAD_CACHE_DIR")
    assert system.cache_folder().is_absolute() and "fastad" in system.cache_folder().parts


def test_compiling_works_with_numbas_jit_disabled_and_leaves_it_so(monkeypatch, empty_cache):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    run_program("""
        import numba, pytest, fastad

        f = fastad.compile(lambda x: x + 1, strict=True)
        assert f(1.0) == 2 and f(2.0) == 3
        assert numba.njit(plain := lambda: 1) is plain
        with pytest.raises(fastad.ReplayError, match="NUMBA_DISABLE_JIT"):
            f.native(1.0)
    """)


def test_the_profile_needs_no_coarse_posix_clock():
    run_program("""
        import time
        vars(time).pop("CLOCK_MONOTONIC", None)
        import numpy as np, fastad
        assert "exp" in str(fastad.compile(lambda x: x.exp()).profile(np.ones(9)))
    """)


@pytest.mark.parametrize(
    ("triple", "registers"),
    [("arm64-apple-darwin", 32), ("aarch64-unknown-linux-gnu", 32), ("x86_64-apple-darwin", 16)],
)
def test_the_registers_are_known_where_llvm_lists_no_features(triple, registers, monkeypatch):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
    monkeypatch.setattr(llvm, "get_host_cpu_features", llvm.FeatureMap)
    assert target.host.__wrapped__().registers == registers


@pytest.mark.parametrize("source", [fastad.float16, fastad.float32, fastad.float64], ids=str)
@pytest.mark.parametrize("dtype", [fastad.int64, fastad.int32, fastad.uint8], ids=str)
def test_a_cast_out_of_range_is_the_same_on_every_processor(source, dtype):
    x = fastad.tensor([np.inf, -np.inf, np.nan, 2.0**63, -1e30, 3.5]).to(source)
    expected = [-(2**63) if dtype == fastad.int64 else 0] * 5 + [3]

    def casts(x):
        written = fastad.zeros(6, dtype=dtype)
        written[:] = x
        return fastad.stack([x.to(dtype), written, fastad.zeros_like(written).copy_(x)])

    f = fastad.compile(casts, strict=True)
    assert casts(x).tolist() == f(x).tolist() == f(x).tolist() == [expected] * 3


def test_no_code_has_an_unwind_table_which_windows_would_need_nearby(empty_cache):
    are_nounwind = run_program("""
        import numpy as np, fastad
        from fastad.kernels.cpu import native

        def assemble(source, *rest, assemble=native.assemble):
            with native.llvm.parse_assembly(source) as module:
                for function in module.functions:
                    if not function.is_declaration:
                        print(b"nounwind" in b" ".join(function.attributes))
            return assemble(source, *rest)

        def f(x):
            for _ in range(20):
                x = x.tanh() + 1
            return x

        native.assemble = assemble
        fastad.set_num_threads(2)
        fastad.compile(lambda x: f(x.exp().sum())).profile(np.ones(1 << 20))
    """)
    assert set(are_nounwind.split()) == {"True"}
