"""Special functions, as in `torch.special`."""

from fastad.common.lazy import answer_other_names
from fastad.ops.bessel import i0, i0e, i1, i1e
from fastad.ops.elementwise import exp2, expm1, log1p, round
from fastad.ops.incomplete import gammainc, gammaincc
from fastad.ops.special import (
    digamma,
    entr,
    erf,
    erfc,
    erfcx,
    erfinv,
    lgamma,
    log_ndtr,
    logit,
    mvlgamma,
    ndtr,
    ndtri,
    polygamma,
    sigmoid,
    sinc,
    xlog1py,
    xlogy,
    zeta,
)
from fastad.ops.statistics import log_softmax, logsumexp, softmax

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammainc",
    "gammaincc", "gammaln", "i0", "i0e", "i1", "i1e", "log1p", "log_ndtr", "log_softmax", "logit",
    "logsumexp", "multigammaln", "ndtr", "ndtri", "polygamma", "psi", "round", "sinc", "softmax",
    "xlog1py", "xlogy", "zeta",
]  # fmt: skip

expit, gammaln, multigammaln, psi = sigmoid, lgamma, mvlgamma, digamma
answer_other_names(__name__)
