"""The examples in the README, the manual and examples/ run, and do what they say."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/operations.md", "docs/performance.md"])
def test_the_code_on_a_page_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec("".join(blocks), {"__name__": "manual"})


def test_the_demo_fits_both_models_from_one_recording_each():
    demo = runpy.run_path(str(ROOT / "examples" / "demo.py"))
    for fit in demo["fit_logistic_regression"], demo["train_network"]:
        accuracy, replayed, _ = fit()
        assert accuracy > 0.94
        assert replayed.recordings == 1
