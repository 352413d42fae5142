"""Optimisers and their schedules, as in `torch.optim`."""

from fastad.common.lazy import answer_other_names
from fastad.common.pickles import publish
from fastad.optim import lr_scheduler
from fastad.optim.algorithms import SGD, Adagrad, Adam, AdamW, RMSprop
from fastad.optim.optimizer import Optimizer

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
answer_other_names(__name__)
publish(__name__)
