"""Random programs agree in torch, in eager fastad and in replay.

To run other seeds: PYTHONPATH=tests/support python tests/graph/test_random_programs.py FIRST COUNT
"""

import sys
import traceback

import numpy as np
import pytest
import torch
from random_programs import DRAWS, generate

import fastad
from fastad.graph.passes import parallel, vectorise_scalars
from fastad.kernels.cpu import stretches
from fastad.kernels.runtime import executable, threads

SEEDS = 120


def run(program, library, step, draw):
    """The results and then the arguments, which may have been written; and what Python read."""
    arguments = program.tensors(library, draw)
    results, observed = step(*arguments)
    arrays = [tensor.detach().numpy() for tensor in (*results, *arguments)]
    return arrays, tuple(value.item() for value in observed)


def assert_agree(program, found, expected, label):
    tolerance = 1e-4 if program.is_coarse else 1e-11
    for position, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        scale = max(1, np.abs(theirs.astype(float)).max(initial=0))
        message = f"{label}, result {position}"
        np.testing.assert_allclose(ours, theirs, 0, tolerance * scale, err_msg=message, strict=True)


def check(program, compiles_derivatives):
    reference = program.differentiated(torch, program.forward(torch))
    eager = program.differentiated(fastad, forward := program.forward(fastad))
    compiled = fastad.compile(eager if compiles_derivatives else forward, strict=True)
    replay = compiled if compiles_derivatives else program.differentiated(fastad, compiled)
    paths = set()
    for draw in *range(DRAWS), 0:
        expected, path = run(program, torch, reference, draw)
        paths.add(path)
        for label, step in ("eager", eager), ("replay", replay):
            found, _ = run(program, fastad, step, draw)
            assert_agree(program, found, expected, f"{label} of draw {draw}")
        assert compiled.recordings == len(paths), compiled.explain()


def treat_as_large_and_hot(patch):
    """So that small programs are batched, cut into blocks, shared and compiled further too."""
    patch.setattr(vectorise_scalars, "_SMALLEST_BATCH", 2)
    patch.setattr(parallel, "PARALLEL_WORK", 4)
    patch.setattr(parallel, "_WORK_PER_PARTIAL", 1)
    patch.setattr(executable, "_WORK_PER_THREAD", 1)
    patch.setattr(executable, "HOT_REPLAYS", 2)
    patch.setattr(stretches, "_SHORTEST", 1)
    patch.setattr(stretches, "_FUNCTION_LENGTH", 7)
    patch.setattr(threads, "_chosen", 3)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_torch_eager_and_replay_agree(seed):
    program, compiles_derivatives = generate(seed), seed % 4 > 0
    try:
        with pytest.MonkeyPatch.context() as patch:
            if seed % 3 == 0:
                treat_as_large_and_hot(patch)
            check(program, compiles_derivatives)
    except Exception as error:
        error.add_note(f"seed {seed}, order {program.order}, {compiles_derivatives=}\n{program}")
        raise


if __name__ == "__main__":
    torch.set_num_threads(1)
    first, count = map(int, sys.argv[1:])
    failed = []
    for seed in range(first, first + count):
        try:
            test_torch_eager_and_replay_agree(seed)
        except Exception:
            traceback.print_exc(limit=-2)
            failed.append(seed)
    print(f"{len(failed)} of {count} seeds failed: {failed}")
    sys.exit(bool(failed))
