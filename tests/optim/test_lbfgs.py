"""L-BFGS asks for the loss at the same points as torch's."""

import copy

import numpy as np
import pytest
import torch

import fastad


def valley(library, x, y):
    return (100 * (y - x**2) ** 2 + (1 - x) ** 2).sum()


def ripples(library, x, y):
    return (library.sin(3 * x) * y + 0.1 * (x**2 + y**4)).sum()


def slope(library, x, y):
    return ((1 + (x - 40) ** 2 + (y + 9) ** 2) ** 0.8).sum()


class Search:
    def __init__(self, library, loss, **options):
        starts = [[-1.2, 0.4]], [1.0, -0.7], 0.0
        self.params = [library.tensor(np.array(each), requires_grad=True) for each in starts]
        self.optimizer = library.optim.LBFGS(self.params, **options)
        self.loss = lambda: loss(library, *self.params[:2])

    def closure(self):
        self.optimizer.zero_grad()
        (loss := self.loss()).backward()
        return loss

    def losses(self, steps, closure=None):
        seen = []

        def watched():
            seen.append((loss := (closure or self.closure)()).item())
            return loss

        for _ in range(steps):
            first = len(seen)
            assert self.optimizer.step(watched).item() == seen[first]
        return seen


@pytest.mark.parametrize("loss", [valley, ripples, slope])
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.1, "max_iter": 4},
        {"line_search_fn": "strong_wolfe", "max_iter": 6, "history_size": 3},
        {"line_search_fn": "strong_wolfe", "max_eval": 4, "lr": 30},
    ],
    ids=str,
)
def test_the_losses_are_torchs(loss, options):
    ours, theirs = (Search(library, loss, **options) for library in (fastad, torch))
    np.testing.assert_allclose(ours.losses(3), theirs.losses(3), 1e-7)
    for found, expected in zip(ours.params, theirs.params, strict=True):
        np.testing.assert_allclose(found.detach(), expected.detach().numpy(), 1e-6)


def test_it_goes_on_from_torchs_state_dict():
    ours, theirs = (Search(library, valley, lr=0.2, max_iter=5) for library in (fastad, torch))
    theirs.losses(1)
    ours.optimizer.load_state_dict(copy.deepcopy(theirs.optimizer.state_dict()))
    for found, expected in zip(ours.params, theirs.params, strict=True):
        found.data.copy_(expected.detach().numpy())
    np.testing.assert_allclose(ours.losses(2), theirs.losses(2), 1e-8)


def test_a_compiled_closure_replays_to_the_minimum():
    search = Search(fastad, valley, line_search_fn="strong_wolfe")
    closure = fastad.compile(search.closure, strict=True)
    assert search.losses(6, closure)[-1] < 1e-8
    assert closure.recordings == 1


def test_the_search_backs_away_from_nan():
    def barrier(library, x, y):
        return (x**2 + 5 * y - (y + 1).log()).sum()

    search = Search(fastad, barrier, line_search_fn="strong_wolfe")
    assert np.isnan(search.losses(4)).any()
    np.testing.assert_allclose(search.params[1].detach(), -0.8, 1e-4)


def test_compiling_the_step_says_what_to_compile():
    search = Search(fastad, valley, max_iter=1)
    step = fastad.compile(lambda: search.optimizer.step(search.closure), strict=True)
    with pytest.raises(fastad.ReplayError, match="compile only its closure"):
        for _ in range(40):
            step()
