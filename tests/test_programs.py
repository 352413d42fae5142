"""Whole programs give torch's losses and final weights, eagerly and replayed."""

import functools

import numpy as np
import programs
import pytest
import torch

import fastad

# With how many kinds of call each makes, by shapes and flags.
PROGRAMS = {
    programs.convolutional_classifier: 2,
    programs.proximal_policy_update: 1,
    programs.soft_actor_critic_update: 2,
    programs.quantile_regression_update: 1,
    programs.packed_recurrent_model: 2,
    programs.natural_gradient_step: 1,
    programs.gaussian_process: 1,
}


def weights_of(modules):
    return [
        {key: value.numpy().copy() for key, value in module.state_dict().items()}
        for module in modules
    ]


def results_of(library, step, calls):
    results = []
    for call in calls:
        arguments = [library.tensor(x) if isinstance(x, np.ndarray) else x for x in call]
        results += [result.numpy() for result in step(*arguments)]
    return results


@functools.cache
def in_torch(program):
    torch.manual_seed(0)
    modules, step, calls = program(torch, np.random.default_rng(0))
    return weights_of(modules), results_of(torch, step, calls), weights_of(modules)


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_follows_torch(program, compiled):
    first_weights, results, last_weights = in_torch(program)
    modules, step, calls = program(fastad, np.random.default_rng(0))
    for module, weights in zip(modules, first_weights, strict=True):
        module.load_state_dict(weights)
    step = fastad.compile(step, strict=True) if compiled else step

    for found, expected in zip(results_of(fastad, step, calls), results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9, strict=True)
    for found, expected in zip(weights_of(modules), last_weights, strict=True):
        assert list(found) == list(expected)
        for key, wanted in expected.items():
            np.testing.assert_allclose(found[key], wanted, 1e-6, 1e-9, err_msg=key, strict=True)
    if compiled:
        assert 1 <= step.recordings <= 2 * PROGRAMS[program], step.explain()
