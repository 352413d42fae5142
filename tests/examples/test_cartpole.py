"""The PPO example learns, from replayed steps."""

import runpy
from pathlib import Path

import numpy as np


def test_the_agent_learns_and_plots_its_returns(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "ppo_cartpole.py"))
    agent, returns = example["train"](seed=0, rounds=20)
    assert np.mean(returns[:20]) < 30 and np.mean(returns[-20:]) > 100
    assert agent.update.recordings == 2
    assert agent.act.recordings == agent.value.recordings == 1
    example["plot"](returns, path := tmp_path / "returns.png")
    assert path.read_bytes().startswith(b"\x89PNG")
