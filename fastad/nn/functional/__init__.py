"""Activations, losses and layers as functions, as in `torch.nn.functional`."""

# ruff: noqa: F401
from fastad.common import lazy
from fastad.nn.functional.activations import (
    celu,
    celu_,
    elu,
    elu_,
    gelu,
    glu,
    gumbel_softmax,
    hardshrink,
    hardsigmoid,
    hardswish,
    hardtanh,
    hardtanh_,
    leaky_relu,
    leaky_relu_,
    log_softmax,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    relu_,
    selu,
    selu_,
    sigmoid,
    silu,
    softmax,
    softmin,
    softplus,
    softshrink,
    softsign,
    tanh,
    tanhshrink,
    threshold,
    threshold_,
)
from fastad.nn.functional.classification import cross_entropy, nll_loss
from fastad.nn.functional.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    unfold,
)
from fastad.nn.functional.dropping import dropout, dropout1d, dropout2d
from fastad.nn.functional.encoding import embedding, one_hot
from fastad.nn.functional.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    gaussian_nll_loss,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    poisson_nll_loss,
    smooth_l1_loss,
)
from fastad.nn.functional.normalisation import (
    batch_norm,
    cosine_similarity,
    group_norm,
    layer_norm,
    normalize,
    pairwise_distance,
    rms_norm,
)
from fastad.nn.functional.padding import pad
from fastad.nn.functional.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)
from fastad.nn.functional.products import linear, scaled_dot_product_attention
from fastad.nn.functional.resizing import interpolate

# Whatever is imported above. The generated stub lists it for type checkers.
__all__ = sorted(name for name, value in globals().items() if callable(value))
lazy.answer_other_names(__name__)
