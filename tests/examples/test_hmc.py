"""The sampler in examples/hmc.py, against quadrature."""

import runpy
from pathlib import Path

import numpy as np
from scipy import stats


def test_the_posterior_matches_one_summed_on_a_grid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/hmc.py"), None, "__main__")
    x, y, draws = example["x"], example["y"], example["draws"]
    axes = np.linspace(0.7, 1.3, 21), np.linspace(0.04, 0.06, 21), np.linspace(-1.2, -0.3, 21)
    grid = np.stack(np.meshgrid(*axes), -1).reshape(-1, 3)
    a, b, log_noise = grid.T[..., None]
    logs = stats.t.logpdf(y, 3, a + b * x, np.exp(log_noise)).sum(1)
    logs += stats.norm.logpdf(grid, 0, 10).sum(1)
    weights, grid[:, 2] = np.exp(logs - logs.max()), np.exp(grid[:, 2])
    means, spreads = (
        np.average(grid, 0, weights),
        np.cov(grid.T, aweights=weights, ddof=0).diagonal(),
    )
    assert (abs(draws.mean(0) - means) < 0.1 * spreads**0.5).all()
    np.testing.assert_allclose(draws.std(0), spreads**0.5, rtol=0.1)
    assert (tmp_path / "hmc.png").stat().st_size > 1000
