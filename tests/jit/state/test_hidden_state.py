"""Wherever state is hidden, a compiled function follows it, and replays while it stays the same."""

import hidden_state
import pytest


@pytest.mark.parametrize("first", range(0, 100, 25))
def test_hidden_state_is_followed(first):
    for seed in range(first, first + 25):
        program = hidden_state.program(seed)
        assert not (fault := hidden_state.fault(program)), f"seed {seed}: {fault}\n{program}"
