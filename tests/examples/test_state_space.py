import runpy
from pathlib import Path


def test_the_fit_finds_the_true_parameters(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path(__file__).parents[2] / "examples/state_space.py"
    example = runpy.run_path(str(path), None, "__main__")
    truth, errors = example["TRUTH"], example["errors"]
    assert (abs(example["parameters"] - truth) < 3 * errors).all() and (errors < 0.05 * truth).all()
    assert (tmp_path / "state_space.png").stat().st_size > 1000
