"""`profile` and `draw`."""

import html
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import fastad

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz's program")
W, X = np.full((8, 6), 0.1), np.ones((7, 8))


def loss(w, x):
    hidden = x @ w
    return hidden.tanh().sum()


def texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def test_a_profile_gives_each_kernel_its_lines_in_both_directions():
    f, first = fastad.compile(loss), loss.__code__.co_firstlineno
    profile = f.profile(fastad.from_numpy(W).requires_grad_(), X)
    products = [row for row in profile.rows if "matmul" in row.kernel]
    assert [(row.tape, row.calls, row.lines) for row in products] == [
        (tape, 1, ((__file__, first + 1),)) for tape in ("forward", "backward")
    ]
    assert all(row.seconds >= 0 for row in profile.rows)
    assert f"{__file__}:{first + 2}  return hidden.tanh().sum()" in str(profile)
    assert f.recordings == 1


def test_a_profile_repeats_no_write_and_no_draw():
    weight = fastad.ones(3, requires_grad=True)

    @fastad.compile
    def step(count):
        weight.grad = None
        total = (weight * weight * fastad.rand(3)).sum()
        total.backward()
        count.add_(1)
        return total

    step.profile(count := np.zeros(2))
    state = fastad.get_rng_state()
    assert {row.tape for row in step.profile(count).rows} == {"forward"}
    assert (count.tolist(), step.recordings) == ([1, 1], 1)
    assert fastad.equal(state, fastad.get_rng_state())


def test_a_profile_takes_the_branch_of_its_arguments():
    f = fastad.compile(lambda x: x.sin() if x.sum() > 0 else x.cos())
    f(X), f(-X)
    assert "sin" in "".join(row.kernel for row in f.profile(X).rows)
    assert "cos" not in "".join(row.kernel for row in f.profile(X).rows)


def test_a_model_keeps_its_own_attributes():
    model = fastad.nn.Identity()
    model.draw = "mine"
    assert fastad.compile(model).draw == "mine"
    assert fastad.compile(model).profile(X).rows


def test_a_picture_has_a_box_for_each_fused_loop():
    tape = fastad.record(loss, W, X)
    source = html.unescape(tape.draw().source)
    loop = source[source.index("fused loop over [42]") :].partition("}")[0]
    assert all(name in loop for name in ("tanh", "reduce add", "test_inspection.py:"))
    assert "matmul [7, 8] @ [8, 6]" in source
    assert "backward" not in source
    tape.backward()
    assert "backward of tape 1" in tape.draw().source


@needs_dot
def test_file_names_stay_text():
    name, namespace = '<b>"\\N&amp;\\.py', {}
    exec(compile("f = lambda x: x.exp()", name, "exec"), namespace)
    compiled = fastad.compile(namespace["f"])
    assert compiled._repr_svg_() is None
    compiled(X)
    assert f"{name}:1" in texts(compiled._repr_svg_())


def test_a_long_tape_makes_a_small_picture():
    def iterate(x):
        for _ in range(400):
            x = x - x.sum()
        return x

    source = fastad.record(iterate, np.zeros(9)).draw().source
    assert "more steps" in source
    assert source.count("->") < 1000


def test_a_notebook_falls_back_on_text_without_graphviz(monkeypatch):
    tape = fastad.record(loss, W, X)
    monkeypatch.setenv("PATH", "")
    assert tape._repr_svg_() is None
    monkeypatch.setitem(sys.modules, "graphviz", None)
    assert tape._repr_svg_() is None
    with pytest.raises(ImportError, match=r"fastad\[graphviz\]"):
        tape.draw()


def recurrence(w, xs):
    def step(hidden, x):
        return (w.T @ (w @ hidden)).sin() * x, None

    return fastad.scan(step, xs[0], xs)[0].sum()


def test_the_inside_of_a_loop_is_shown():
    f, args = fastad.compile(fastad.grad(recurrence)), (W, np.ones((50, 6)))
    inside = [row for row in f.profile(*args).rows if "in each step" in row.kernel]
    sines = [row.lines for row in inside if "sin" in row.kernel]
    assert any((__file__, recurrence.__code__.co_firstlineno + 2) in lines for lines in sines)
    assert "loop" in f.explain() and "sin" in f.explain()


def test_a_long_python_loop_is_pointed_to_scan():
    @fastad.compile
    def f(x):
        for _ in range(6000):
            x = x * x - 1
        return x

    f(0.5)
    assert "fastad.scan would record it once" in f.explain()
