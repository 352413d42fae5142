"""Editors and type checkers see what is there at run time, and nothing else."""

import inspect
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jedi
import pytest
from processes import output_of

import fastad

ROOT = Path(__file__).parents[2]
PROGRAMS = sorted(Path(__file__).parent.glob("typed_*.py"))
every_program = pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)


def mistakes_in(program):
    lines = program.read_text().splitlines()
    return {number for number, line in enumerate(lines, 1) if line.endswith("# rejected")}


def report_of(*command):
    command = [sys.executable, "-m", *map(str, command)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr  # which is to say, it found errors
    return done.stdout


def editor_on(source):
    environment, project = jedi.InterpreterEnvironment(), jedi.Project(ROOT)
    prelude = "import fastad\nx = fastad.zeros(3).exp()\n"
    return jedi.Script(prelude + source, environment=environment, project=project)


def test_the_generated_files_are_current():
    assert output_of(ROOT / "tools" / "declarations.py", "--check") == ""


@every_program
def test_the_typed_program_runs(program):
    runpy.run_path(str(program), run_name="__main__")


@every_program
def test_mypy_finds_the_mistakes_and_no_others(program):
    report = report_of("mypy", program)
    found = re.findall(rf"{program.name}:(\d+): error", report)
    assert set(map(int, found)) == mistakes_in(program), report


@every_program
def test_pyright_finds_the_mistakes_and_no_others(program):
    # With JSON for output, it does not look online for a newer version.
    report = report_of("pyright", "--outputjson", "--pythonpath", sys.executable, program)
    found = json.loads(report)["generalDiagnostics"]
    assert {each["range"]["start"]["line"] + 1 for each in found} == mistakes_in(program), report


@pytest.mark.parametrize(
    ("source", "names"), [("x.", dir(fastad.Tensor)), ("fastad.", fastad.__all__)]
)
def test_an_editor_completes_every_name(source, names):
    offered = {each.name for each in editor_on(source).complete()}
    assert {name for name in names if not name.startswith("_")} <= offered


@pytest.mark.parametrize(
    "name",
    [
        "x.sin",
        "x.add_",
        "x.round",
        "x.double",
        "x.astype",
        "fastad.hypot",
        "fastad.zeros",
        "fastad.eye",
    ],
)
def test_an_editor_shows_what_help_does(name):
    function = eval(name, {"x": fastad.ones(1), "fastad": fastad})
    (shown,) = editor_on(f"{name}(").get_signatures()
    assert [each.name for each in shown.params] == list(inspect.signature(function).parameters)
    assert shown.docstring(raw=True) == inspect.getdoc(function)
