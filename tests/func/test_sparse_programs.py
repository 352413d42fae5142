"""Seeded programs have the same sparse and dense derivatives, and one pattern for all values.

`PYTHONPATH=tests/support python tests/func/test_sparse_programs.py FIRST STOP` runs more.
"""

import sys
import warnings

import numpy as np
from random_programs import generate

import fastad
from fastad import func

MOST_ELEMENTS = 100_000  # of a dense derivative


def check(seed):
    """Whether the program could be compared, which it cannot if it is large or has no variable."""
    program = generate(seed)
    forward, given = program.forward(fastad), program.arguments
    varied = [at for at, each in enumerate(given) if each.requires_grad]

    def outputs(flat, *arrays):
        tensors = [each.clone() for each in arrays]
        for at, part in zip(varied, flat.split([arrays[at].numel() for at in varied]), strict=True):
            tensors[at] = part.reshape(arrays[at].shape).to(arrays[at].dtype).clone()
        return fastad.cat([each.reshape(-1).double() for each in forward(*tensors)[0]])

    def arguments(draw, variables):
        flat = np.concatenate(
            [given[at].draws[variables].reshape(-1) for at in varied], dtype=float
        )
        return fastad.tensor(flat), *(fastad.tensor(each.draws[draw]) for each in given)

    if not varied:
        return False
    width = len(arguments(0, 0)[0])
    if width * max(width, len(outputs(*arguments(0, 0)))) > MOST_ELEMENTS:
        return False
    tolerance = 2e-3 if program.is_coarse else 1e-9
    for sparse, dense, function in [
        (func.sparse_jacobian, func.jacfwd, outputs),
        (func.sparse_hessian, func.hessian, lambda *given: (outputs(*given) / 8).sin().sum()),
    ]:
        eager = sparse(function)
        compiled = fastad.compile(eager)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*the pattern differs")
            calls = (eager, 0, 0), (compiled, 0, 1), (compiled, 1, 2)
            matrices = [call(*arguments(*draws)) for call, *draws in calls]
        for matrix, (_, *draws) in zip(matrices, calls, strict=True):
            expected = dense(function)(*arguments(*draws)).numpy()
            rounding = tolerance * max(np.abs(expected).max(initial=0), 1)
            np.testing.assert_allclose(
                matrix.toarray(), expected, 0, rounding, err_msg=str(program)
            )
        if not program.observed:
            assert np.array_equal(matrices[0].indptr, matrices[1].indptr), program
            assert np.array_equal(matrices[0].indices, matrices[1].indices), program
    return True


def test_sparse_derivatives_equal_the_dense_ones():
    assert sum(map(check, range(10))) >= 5


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, check(seed), flush=True)
