"""Tensors in shared memory are one tensor to every process."""

import copy
import os
import pickle

import numpy as np
import pytest

import fastad
from fastad import multiprocessing, nn

forking = pytest.mark.skipif(not hasattr(os, "fork"), reason="the work is a local function")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def in_a_child(work):
    multiprocessing.spawn(lambda rank: work(), start_method="fork")


def test_views_and_aliases_move_with_a_tensor_but_copies_do_not_share():
    base = fastad.arange(6.0).reshape(2, 3).clone()
    column, parameter, windows = base.T[1], nn.Parameter(base), base.unfold(1, 2, 1)
    assert not base.is_shared()
    assert column.share_memory_() is column
    column.mul_(10)
    assert base.tolist() == parameter.tolist() == [[0, 10, 2], [3, 40, 5]]
    assert windows[1].tolist() == [[3, 40], [40, 5]]
    assert base.is_shared() and parameter.is_shared()
    for other in base + 0, copy.deepcopy(base), pickle.loads(pickle.dumps(base)):
        assert not other.is_shared()


@pytest.mark.parametrize("array", [np.arange(6)[::-2], np.zeros((0, 2)), np.array(True)], ids=str)
def test_any_layout_keeps_its_values(array):
    shared = fastad.from_numpy(array).share_memory_()
    assert shared.is_shared()
    np.testing.assert_array_equal(shared.numpy(), array, strict=True)


@forking
def test_a_step_that_was_recorded_before_the_move_trains_the_shared_model():
    model = nn.Linear(2, 1)
    optimizer = fastad.optim.SGD(model.parameters(), lr=1)

    @fastad.compile(strict=True)
    def step():
        optimizer.zero_grad()
        model(fastad.ones(2)).sum().backward()
        optimizer.step()

    step(), step()
    before = model.share_memory().weight.detach().clone()
    in_a_child(lambda: [step() for _ in range(3)])
    step()
    fastad.testing.assert_close(model.weight.detach(), before - 4)


@forking
def test_a_queue_carries_a_handle_to_a_shared_tensor_and_a_copy_of_another():
    queue = multiprocessing.get_context("fork").SimpleQueue()
    shared, private = fastad.zeros(3).share_memory_(), fastad.zeros(2)
    queue.put((shared[1:], private))
    in_a_child(lambda: [each.add_(1) for each in queue.get()])
    assert (shared.tolist(), private.tolist()) == ([0, 1, 1], [0, 0])


@forking
def test_spawn_reports_a_failure():
    with pytest.raises(multiprocessing.ProcessRaisedException, match="ZeroDivisionError"):
        in_a_child(lambda: 1 / 0)
    with pytest.raises(multiprocessing.ProcessExitedException, match="code 3"):
        in_a_child(lambda: os._exit(3))
