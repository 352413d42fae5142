"""Where replay gives up, how it says so, and how `check` finds what it cannot see."""

import random
import re
import threading
import types
from pathlib import Path

import numpy as np
import pytest
from replay_checks import assert_close, parameter, tensor, vector

import fastad


def test_the_64_tapes_used_last_are_kept():
    f = fastad.compile(lambda n: n)
    for n in range(65):
        assert (f(n), f(n)) == (n, n)
    assert [f(n) for n in range(1, 65)] == list(range(1, 65))
    assert f.recordings == 65
    assert (f(0), f.recordings) == (0, 66)


def test_32_fruitless_recordings_give_one_warning_and_tapes_still_replay(capsys):
    def function(x):
        print("ran")
        return x * x.item()

    f, line = fastad.compile(function), function.__code__.co_firstlineno + 2
    with pytest.warns(fastad.ReplayWarning, match=f"limits.py:{line}.*where") as caught:
        assert [f(float(x)) for x in range(40)] == [x * x for x in range(40)]
    assert (len(caught), caught[0].filename, f.recordings) == (1, __file__, 32)
    capsys.readouterr()
    assert (f(3.0), capsys.readouterr().out) == (9, "")
    assert "stopped recording" in f.explain()


def test_the_warning_names_the_variable():
    state = types.SimpleNamespace(epoch=0)

    def counting(x):
        state.epoch += 1

    cases = [(lambda step: step, "`step`.*float"), (lambda x: state.epoch, "`state.epoch` changed")]
    for function, message in [*cases, (counting, "changes `state.epoch`")]:
        f = fastad.compile(function)
        with pytest.warns(fastad.ReplayWarning, match=message):
            for state.epoch in range(33):
                f(state.epoch if message.startswith("`step") else 0)


def test_strict_raises_instead():
    f = fastad.compile(lambda n: n, strict=True)
    assert [f(n) for n in range(32)] == list(range(32))
    for _ in range(2):
        with pytest.raises(fastad.ReplayError, match="`n`"):
            f(32)
    with pytest.raises(fastad.ReplayError, match=r"fastad\.rand"):
        fastad.compile(lambda: np.random.rand(), strict=True)()


@pytest.mark.parametrize(
    "make",
    [
        lambda: lambda x: x * np.random.rand(),
        lambda: lambda x: x * random.random(),
        lambda: lambda x, draw=random.random: x * draw(),
        lambda: lambda x: x * np.random.default_rng().random(),
        lambda: lambda x: x * np.random.default_rng(None).random(),
        lambda: lambda x: x * np.random.default_rng(seed=None).random(),
        lambda rng=np.random.default_rng(0): lambda x: x * rng.normal(size=()),  # noqa: B008
        lambda rng=np.random.RandomState(0): lambda x: x * rng.normal(),  # noqa: B008
        lambda rng=random.Random(0): lambda x: x * rng.gauss(0, 1),  # noqa: B008
        lambda draw=np.random.default_rng(0).normal: lambda x: x * draw(),  # noqa: B008
    ],
)
def test_other_generators_stop_recording_at_once(make):
    f = fastad.compile(make())
    with pytest.warns(fastad.ReplayWarning, match="draws") as caught:
        assert len({f(1.0).item() for _ in range(4)}) == 4
    assert (len(caught), f.recordings) == (1, 1)


def test_a_generator_seeded_inside_is_a_constant():
    f = fastad.compile(lambda x: x * np.random.default_rng(0).random())
    assert (f(1.0) * 2, f.recordings) == (f(2.0), 1)


def test_a_draw_by_another_thread_does_not_stop_recording():
    started, drawn = threading.Event(), threading.Event()
    thread = threading.Thread(
        target=lambda: (started.wait(), random.random(), drawn.set(), end.wait())
    )
    end = threading.Event()
    f = fastad.compile(lambda x: (started.set(), drawn.wait(), x * 2)[2])
    thread.start()
    try:
        assert [f(1.0) for _ in range(4)] == [2] * 4
    finally:
        end.set()
    assert f.recordings == 2


def test_check_finds_a_file_that_changed(tmp_path):
    (path := tmp_path / "scale").write_text("2")
    frozen, checked = (
        fastad.compile(lambda x: x * int(path.read_text()), check=check) for check in (False, True)
    )
    assert (frozen(1.0), checked(1.0), checked(2.0)) == (2, 2, 4)
    path.write_text("3")
    assert frozen(1.0) == 2
    with pytest.raises(fastad.ReplayError, match=r"2\.0 for 3\.0"):
        checked(1.0)


def test_check_finds_numpy_arithmetic_on_a_large_array():
    data, total = np.ones(10_000), tensor()
    f = fastad.compile(lambda: total.add_(data.mean()) is None, check=True)
    f()
    data[100] = 2  # between the places that are sampled
    with pytest.raises(fastad.ReplayError, match="differs"):
        f()


def test_check_passes_an_honest_function_and_writes_once():
    def train(wrap):
        w = parameter()

        @wrap
        def step(x):
            w.grad = None
            loss = (w * x + fastad.rand(3)).exp().sum()
            loss.backward()
            with fastad.no_grad():
                w.sub_(w.grad * (0.01 if x[0] > 1 else 0.02))
            return loss.detach(), x / 0 * 0

        fastad.manual_seed(0)
        return step, ([step(tensor(seed)) for seed in range(6)], w)

    step, found = train(fastad.compile(check=True))
    assert_close(found, train(lambda f: f)[1])
    assert step.recordings == 2


def test_a_checked_function_is_differentiable():
    f = fastad.compile(lambda x: (x * x).sum(), check=True)
    for seed in range(3):
        assert_close(fastad.grad(f)(vector(seed)), 2 * vector(seed))
    assert f.recordings == 1


def test_the_examples_in_the_manual_run(monkeypatch, capsys):
    monkeypatch.setenv("SCALE", "")  # so that it is restored
    text = (Path(__file__).parents[2] / "docs" / "replay.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {"__name__": "manual"})
    assert "it gave 2.0 for 3.0" in capsys.readouterr().out


def test_recording_more_often_than_replays_pay_for_gives_one_warning():
    f = fastad.compile(lambda step: step)
    with pytest.warns(fastad.ReplayWarning, match="slower.*eagerly.*`step`.*float") as caught:
        assert all(f(step // 3) == step // 3 for step in range(600))
    assert len(caught) == 1


def test_recordings_that_replays_pay_for_give_none():
    f = fastad.compile(lambda step: step)
    assert all(f(step // 20) == step // 20 for step in range(4000))
    assert f.recordings == 200
