"""The examples in the README, the manual and examples/ run, and do what they say."""

import re
import runpy
from pathlib import Path

import pytest

from fastad.kernels.runtime import threads

ROOT = Path(__file__).parents[2]
PAGES = [path.relative_to(ROOT) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]


def blocks_of(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=str)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCALE", "")  # this and the next so that they are restored
    monkeypatch.setattr(threads, "_chosen", None)
    (script := tmp_path / "page.py").write_text("\n".join(blocks_of(page)))
    exec(compile(script.read_text(), script, "exec"), {"__name__": "manual"})


def test_the_architecture_shows_what_its_code_prints(capsys):
    page = (ROOT / "docs" / "architecture.md").read_text()
    shown = re.findall(r"```python\n(.*?)```\n```text\n(.*?)```", page, re.DOTALL)
    assert len(shown) == page.count("```python") > 0
    names = {"__name__": "manual"}
    for code, output in shown:
        exec(compile(code, "page.py", "exec"), names)
        assert capsys.readouterr().out == output


def test_the_paths_in_the_architecture_exist():
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", (ROOT / "docs" / "architecture.md").read_text())
    missing = [p for p in paths if not (ROOT / p).exists() and not (ROOT / "fastad" / p).exists()]
    assert paths and not missing


def test_the_list_of_names_is_current():
    generated = runpy.run_path(str(ROOT / "docs" / "coverage.py"))["text"]()
    assert generated == (ROOT / "docs" / "coverage.md").read_text(), "run make declarations"


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_the_links_on_a_page_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", (ROOT / page).read_text())
    assert [each for each in targets if not (ROOT / page).parent.joinpath(each).exists()] == []


def test_the_demo_fits_both_models_from_one_recording_each():
    demo = runpy.run_path(str(ROOT / "examples" / "demo.py"))
    for fit in demo["fit_logistic_regression"], demo["train_network"]:
        accuracy, replayed, _ = fit()
        assert accuracy > 0.94
        assert replayed.recordings == 1
