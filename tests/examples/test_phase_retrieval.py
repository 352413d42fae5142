import runpy
from pathlib import Path


def test_the_phase_is_recovered(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path(__file__).parents[2] / "examples/phase_retrieval.py"
    assert runpy.run_path(str(path), None, "__main__")["error"] < 0.03
    assert (tmp_path / "phase_retrieval.png").stat().st_size > 1000
