"""Optimisers and their schedules, as in `torch.optim`."""

from fastad.common.lazy import answer_other_names
from fastad.common.pickles import publish
from fastad.optim import lr_scheduler
from fastad.optim.algorithms import (
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    NAdam,
    RAdam,
    RMSprop,
)
from fastad.optim.lbfgs import LBFGS
from fastad.optim.optimizer import Optimizer

__all__ = [
    "LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "NAdam", "Optimizer", "RAdam",
    "RMSprop", "lr_scheduler",
]  # fmt: skip
answer_other_names(__name__)
publish(__name__)
