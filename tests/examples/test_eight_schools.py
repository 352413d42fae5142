"""The sampler in examples/eight_schools.py, against quadrature."""

import runpy
from pathlib import Path

import numpy as np
from scipy import stats

PATH = Path(__file__).parents[2] / "examples/eight_schools.py"


def test_the_posterior_matches_one_summed_on_a_grid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(PATH), None, "__main__")
    y, errors, draws = example["EFFECTS"], example["ERRORS"], example["draws"]
    axes = np.meshgrid(np.linspace(-15, 25, 81), np.arange(0.1, 60, 0.2))
    mu, tau = (each.reshape(-1, 1) for each in axes)
    logs = stats.norm.logpdf(y, mu, np.hypot(tau, errors)).sum(1, keepdims=True)
    weights = np.exp(logs + stats.norm.logpdf(mu, 0, 5) + stats.cauchy.logpdf(tau, 0, 5)).ravel()
    theta = mu + (y - mu) * tau**2 / (tau**2 + errors**2)
    for name, values in {"mu": mu, "tau": tau, "theta": theta}.items():
        gaps = draws[name].mean(0) - np.average(values, 0, weights)
        assert (abs(gaps) < 0.1 * draws[name].std(0)).all()
    assert example["log_density"].recordings == 1
    assert (tmp_path / "eight_schools.png").stat().st_size > 1000
