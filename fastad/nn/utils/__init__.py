"""Helpers for training, as in `torch.nn.utils`."""

from fastad.nn.utils import rnn
from fastad.nn.utils.clip_grad import (
    clip_grad_norm_,
    clip_grad_value_,
    clip_grads_with_norm_,
    get_total_norm,
)
from fastad.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters
from fastad.nn.utils.spectral_norm import remove_spectral_norm, spectral_norm
from fastad.nn.utils.weight_norm import remove_weight_norm, weight_norm

__all__ = [
    "clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "get_total_norm",
    "parameters_to_vector", "remove_spectral_norm", "remove_weight_norm", "rnn", "spectral_norm",
    "vector_to_parameters", "weight_norm",
]  # fmt: skip
