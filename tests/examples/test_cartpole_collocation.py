import runpy
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp


def test_the_planned_force_swings_the_pole_up(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path(__file__).parents[2] / "examples/cartpole_collocation.py"
    example = runpy.run_path(str(path), None, "__main__")
    _, force = example["unpack"](example["result"].x)
    times = np.linspace(0, example["DURATION"], len(force))

    def driven(t, state):
        return example["rates"](state, np.interp(t, times, force))

    final = solve_ivp(driven, times[[0, -1]], example["START"], rtol=1e-7, atol=1e-9).y[:, -1]
    assert example["result"].success and abs(force).max() <= example["MOST_FORCE"]
    np.testing.assert_allclose(final, example["GOAL"], atol=0.02)
    assert (tmp_path / "cartpole_collocation.png").stat().st_size > 1000
