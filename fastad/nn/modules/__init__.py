"""The layers, in files that are named as torch's are."""

# ruff: noqa: F401, I001
from fastad.nn.modules.activation import (
    CELU, ELU, GELU, GLU, SELU, Hardshrink, Hardsigmoid, Hardswish, Hardtanh, LeakyReLU, LogSigmoid,
    LogSoftmax, Mish, PReLU, ReLU, ReLU6, Sigmoid, SiLU, Softmax, Softmin, Softplus, Softshrink,
    Softsign, Tanh, Tanhshrink, Threshold,
)  # fmt: skip
from fastad.nn.modules.attention import MultiheadAttention
from fastad.nn.modules.batchnorm import BatchNorm1d, BatchNorm2d
from fastad.nn.modules.container import (
    ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential,
)  # fmt: skip
from fastad.nn.modules.conv import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d
from fastad.nn.modules.distance import CosineSimilarity, PairwiseDistance
from fastad.nn.modules.dropout import Dropout, Dropout1d, Dropout2d
from fastad.nn.modules.flatten import Flatten, Unflatten
from fastad.nn.modules.linear import Identity, Linear
from fastad.nn.modules.loss import (
    BCELoss, BCEWithLogitsLoss, CrossEntropyLoss, GaussianNLLLoss, HuberLoss, KLDivLoss, L1Loss,
    MSELoss, NLLLoss, PoissonNLLLoss, SmoothL1Loss,
)  # fmt: skip
from fastad.nn.modules.module import Module
from fastad.nn.modules.normalization import GroupNorm, LayerNorm, RMSNorm
from fastad.nn.modules.pooling import (
    AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveMaxPool1d, AdaptiveMaxPool2d, AvgPool1d,
    AvgPool2d, MaxPool1d, MaxPool2d,
)  # fmt: skip
from fastad.nn.modules.rnn import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNBase, RNNCell, RNNCellBase
from fastad.nn.modules.sparse import Embedding
from fastad.nn.modules.transformer import (
    Transformer, TransformerDecoder, TransformerDecoderLayer, TransformerEncoder,
    TransformerEncoderLayer,
)  # fmt: skip
from fastad.nn.modules.upsampling import Upsample
from fastad.nn.parameter import Buffer, Parameter

# Whatever is imported above. The generated stub lists it for type checkers.
__all__ = sorted(name for name, value in globals().items() if callable(value))
