"""Ctrl-C, wherever it strikes, leaves a compiled function usable."""

import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")

# A timer presses Ctrl-C at many different points of a loop.
PRELUDE = """
import faulthandler, gc, random, signal
from signal import SIGINT
import numpy as np, fastad
from fastad.core.mode import mode

faulthandler.enable()
faulthandler.dump_traceback_later(100, exit=True)
signal.signal(SIGINT, signal.default_int_handler)
random.seed(0)

def interrupted(call, seconds):
    '''False in the rare case that it strikes in a finaliser, where Python drops it.'''
    pressed = []
    signal.signal(signal.SIGALRM, lambda *_: pressed.append(1) or signal.raise_signal(SIGINT))
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, seconds))
        while not pressed:
            call()
    except KeyboardInterrupt:
        assert mode.observer is None and fastad.is_grad_enabled() and gc.isenabled()
        return True
    return False
"""


def run(program):
    subprocess.run([sys.executable, "-c", PRELUDE + textwrap.dedent(program)], check=True)


@pytest.mark.parametrize("size", [4, 160], ids=["alone", "with threads"])
def test_a_replay_makes_all_of_its_writes_or_none(size):
    run(f"""
        fastad.set_num_threads(2)
        first, second, x = fastad.zeros(9), fastad.zeros(()), fastad.ones({size}, {size})

        @fastad.compile(strict=True)
        def step(x):
            first.add_(1)
            y = (x @ x @ x).tanh()
            second.add_(1)
            return y

        step(x)
        assert step._tapes[0].executable.wants_threads == ({size} > 4)
        stops = 0
        for _ in range(500):
            stops += interrupted(lambda: step(x), 5e-4)
            assert (first == second).all()
        assert stops > 450
        count = second.item()
        assert (step(x).min(), second.item(), step.recordings) == (1, count + 1, 1)
    """)


def test_a_recording_is_dropped_whole():
    run("""
        count = fastad.zeros(())

        def function(x):
            for _ in range(5):
                with fastad.no_grad():
                    scale = x.cos()
                x = x * scale
            count.add_(1)
            return x

        def compile_and_call():
            global step
            step = fastad.compile(function, strict=True)
            step(x)

        x = np.linspace(0, 1, 7)
        compile_and_call()
        expected = step(x)
        for _ in range(60):
            interrupted(compile_and_call, 4e-3)
            before = count.item()
            np.testing.assert_allclose([step(x), step(x)], [expected] * 2)
            assert count.item() == before + 2
    """)


@pytest.mark.parametrize(
    "transform", ["fastad.compile", "fastad.grad", "fastad.vmap", "fastad.func.jacfwd"]
)
def test_no_mode_outlives_a_with_block_whose_exit_is_struck(transform):
    run(f"""
        import itertools, sys

        def function(x):
            with fastad.no_grad():
                scale = x.cos()
            return (x * scale).sum()

        def strike(frame, event, _):
            if event == "call" and frame.f_code.co_name == "__exit__" and next(exits) == skipped:
                raise KeyboardInterrupt

        {transform}(function)(np.ones(3))
        before = vars(mode).copy()
        for skipped in itertools.count():
            exits = itertools.count()
            try:
                sys.setprofile(strike)
                {transform}(function)(np.ones(3))
                break
            except KeyboardInterrupt:
                assert vars(mode) == before and gc.isenabled()
        assert skipped > 1
    """)
