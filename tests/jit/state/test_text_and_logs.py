"""Text made from tensors, and logs that can be reached in a second way, are never stale."""

import logging
import pprint
import sys
import types
import warnings

import pytest

import fastad

TOTALS = 3, 1, 4, 4, 1, 50, 3, 3, 9, 3, 1


def program(setup, body):
    names = {"log": [], "stats": {"a": 0.0}, "box": types.SimpleNamespace(last=0.0, seen=[])}
    names |= {"logger": logging.getLogger(__name__), "__name__": "step"}
    names |= {each.__name__: each for each in (logging, pprint, sys, types)}
    exec(f"{setup}\ndef step(t):\n    {body}", names)
    return names


def compiled_beside_python(setup, body, afterwards=""):
    plain, names = program(setup, body), program(setup, body)
    step = names["compiled"] = fastad.compile(names["step"])
    plain["compiled"] = plain["step"]
    with warnings.catch_warnings(action="ignore", category=fastad.ReplayWarning):
        for total in TOTALS:
            states = []
            for each in plain, names:
                each["result"] = each["compiled"](fastad.tensor(total + 0.5))
                exec(afterwards, each)
                states.append(repr([each[name] for name in ("result", "log", "stats", "box")]))
            assert states[0] == states[1]
    return step


@pytest.mark.parametrize(
    "body",
    [
        "return f'{t:.2f}'",
        "return str(t), repr([t])",
        "return '{:.1f}'.format(t), '%s' % t",
        "return pprint.pformat(t)",
        "return t * float(f'{t:.2f}')",
        "return t if f'{t}'.startswith('1') else -t",
        "box.last = f'loss {t}'",
        "text = f'{t}'; print(text); return len(text)",
    ],
)
def test_text_that_is_used_is_guarded(body):
    compiled_beside_python("", body)


@pytest.mark.parametrize(
    "body",
    [
        "print(t, [t], f'{t:.2f} and {-t}', str(t), '%s %s' % (t, 1), '{}'.format(t), sep='|')",
        "text = 'loss ' + f'{t}'; print(text, file=sys.stderr)",
        "logger.warning('%s', t); logger.warning(f'{t}'); logging.warning(repr(t))",
        "pprint.pprint({'loss': t})",
    ],
)
def test_text_that_is_only_output_needs_no_guard(body):
    assert compiled_beside_python("", body).recordings == 1


@pytest.mark.parametrize(
    ("setup", "body"),
    [
        ("add = log.append", "add(t.item())"),
        ("view = types.MappingProxyType(stats)", "stats['a'] = t.item(); return 2 * view['a']"),
        ("", "box.last = t.item(); return repr(box)"),
        ("", "box.last = t.item(); return box == types.SimpleNamespace(last=4.5, seen=[])"),
        ("", "box.seen.append(t.item()); return f'{box}'"),
        ("boxes = [box]", "box.last = t.item(); return str(boxes)"),
    ],
)
def test_a_place_that_c_can_reach_counts_as_read(setup, body):
    compiled_beside_python(setup, body)


@pytest.mark.parametrize(
    ("body", "afterwards"),
    [
        ("info = {'loss': t.item()}; log.append(info); return info", "result['step'] = 1"),
        ("info = {'n': t.long().item()}; log.append(info); return [info]", "result[0].clear()"),
        ("info = [t.detach() * 2]; log.append(info); box.last = info", "box.last.append(1)"),
        ("values = t[None].tolist(); log.append(values); return values", "result.append(1)"),
        ("stats['z'] = t.item(); stats['b'] = t.item()", "log.append([*stats]); stats.clear()"),
    ],
)
def test_what_is_kept_is_the_object_that_python_would_keep(body, afterwards):
    assert compiled_beside_python("", body, afterwards).recordings <= 1 + ("stats" in body)


def test_a_step_that_runs_eagerly_returns_the_dict_that_it_logs():
    body = "info = {'mean': t.item() / 2}; log.append(info); return info"
    compiled_beside_python("", body, "result['step'] = 1")


def test_a_step_that_raises_has_logged_plain_ints():
    log = []

    @fastad.compile
    def step(x):
        log.append(x.argmax().item())
        raise KeyError

    with pytest.raises(KeyError):
        step(fastad.tensor([0.0, 1.0]))
    assert (log, type(log[0])) == ([1], int)


def test_the_warning_for_a_running_total_shows_its_rewrite():
    names = program("", "box.last += t.item()")
    step = fastad.compile(names["step"])
    with pytest.warns(fastad.ReplayWarning, match=r"box.last.add_\(loss.detach\(\)\)"):
        for _ in range(40):
            step(fastad.tensor(0.5))
    assert names["box"].last == 20


def test_a_log_that_is_also_an_argument_gives_a_warning():
    log = [1.0]
    step = fastad.compile(lambda x, seen: (log.append(x.item()), len(seen)))
    with pytest.warns(fastad.ReplayWarning, match="also passed.*only the name"):
        step(fastad.tensor(2.0), log)
    assert log == [1, 2]


def test_tapes_that_never_replayed_are_not_tried_for_ever():
    step = fastad.compile(lambda x: x * x.item())
    assert [step(0.5), step(0.5)] == [0.25] * 2
    with pytest.warns(fastad.ReplayWarning):
        assert [step(float(x)) for x in range(100)] == [x * x for x in range(100)]
    assert (len(step._tapes), step(0.5), step(3.0)) == (1, 0.25, 9)
