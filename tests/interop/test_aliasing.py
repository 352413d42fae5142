"""Programs that import torch get fastad, in processes of their own."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from processes import output_of, run_program

import fastad
from fastad.common.version import TORCH_RELEASE, Version

SCRIPT = """
import sys
import torch.nn.functional as F
import torch.backends.cudnn as cudnn
import torch.multiprocessing as mp
from torch.utils.data._utils.collate import default_collate
import torch, fastad, neighbour

def work(rank, counts):
    counts[rank] = neighbour.torch is fastad

if __name__ == "__main__":
    assert F is fastad.nn.functional and default_collate is torch.utils.data.default_collate
    assert fastad.nn.__name__ == fastad.nn.__spec__.name == "fastad.nn"
    counts = torch.zeros(2).share_memory_()
    mp.spawn(work, (counts,))
    print(counts.tolist(), sys.argv[1:], torch.__version__ >= "2.2")
"""


def test_a_script_and_the_process_that_it_spawns(tmp_path):
    (tmp_path / "neighbour.py").write_text("import torch")
    (tmp_path / "train.py").write_text(SCRIPT)
    printed = output_of("-m", "fastad", tmp_path / "train.py", "-m", "3")
    assert printed == "[1.0, 0.0] ['-m', '3'] True\n"


def test_a_module_keeps_its_arguments_and_exit_code(tmp_path, monkeypatch):
    source = "import sys, torch; print(torch.__name__, __name__, sys.argv[1:]); sys.exit(7)"
    (tmp_path / "train.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [sys.executable, "-m", "fastad", "-m", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (7, "fastad __main__ ['--help']\n")


def test_a_missing_script_is_named():
    done = subprocess.run([sys.executable, "-m", "fastad", "no.py"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "can't open file 'no.py'" in done.stderr


def test_the_function_may_be_called_twice_and_leaves_missing_modules_missing():
    program = """
        import importlib.util, fastad
        fastad.alias_as_torch(), fastad.alias_as_torch()
        from torch.optim.lr_scheduler import StepLR
        print(StepLR is fastad.optim.lr_scheduler.StepLR, importlib.util.find_spec("torch.onnx"))
    """
    assert run_program(program) == "True None\n"


def test_it_is_too_late_once_torch_is_imported():
    with pytest.raises(RuntimeError, match="torch is already imported"):
        fastad.alias_as_torch()
    assert sys.modules["torch"] is torch


def test_the_versions_are_the_projects():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert fastad.__version__ == project["version"]
    assert f"torch=={TORCH_RELEASE}" in project["optional-dependencies"]["test"]


@pytest.mark.parametrize("other", ["2.2", "2.13", "10.0.1", "1.13.1", (2, 9), (2, 14, 0)])
def test_a_version_is_ordered_as_torchs(other):
    ours, theirs = Version("2.13.0"), type(torch.__version__)("2.13.0")
    assert (ours < other, ours >= other, ours > other) == (
        theirs < other, theirs >= other, theirs > other,
    )  # fmt: skip
