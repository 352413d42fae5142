"""Models, distributions and transforms. Type checkers must object to the marked lines only."""

from collections.abc import Callable, Iterator
from typing import Any, assert_type

import numpy as np

import fastad
import fastad.nn.functional as F
from fastad import Tensor, distributions, func, nn, optim
from fastad.autograd.function import FunctionCtx
from fastad.nn.modules import Module


class Model(Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(3, 4)
        self.rest = nn.Sequential(nn.ReLU(inplace=True), nn.Dropout(0.1))
        self.gain = nn.Parameter(fastad.ones(4))
        self.count = nn.Buffer(fastad.zeros(()))
        self.register_buffer("shift", fastad.zeros(4))

    def forward(self, x: Tensor, scale: float = 1.0) -> tuple[Tensor, int]:
        self.count = self.count + 1
        return self.rest(self.linear(x)) * self.gain * scale + self.shift, 4


class Masked(nn.Dropout):
    mask: Tensor

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) * self.mask


class Logged(nn.Module):
    def __call__(self, x: Tensor) -> Any:
        return super().__call__(x)


class Scale(fastad.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, x: Tensor, factor: float) -> Tensor:
        ctx.factor = factor
        return x * factor

    @staticmethod
    def backward(ctx: FunctionCtx, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.factor, None


class Constant(optim.lr_scheduler.LRScheduler):
    def get_lr(self) -> list[float]:
        return self.base_lrs


def layers(x: Tensor) -> None:
    model, image = Model().float().eval(), fastad.ones(1, 3, 4, 4)
    assert_type(model(x, scale=2.0), tuple[Tensor, int])
    assert_type(model.linear(np.ones(3, np.float32)), Tensor)
    assert_type(model.linear.weight, nn.Parameter)
    assert_type(model.parameters(), Iterator[nn.Parameter])
    assert_type(nn.Conv2d(3, 4, (3, 3), padding="same")(image), Tensor)
    assert_type(nn.Softmax(dim=-1)(x), Tensor)
    assert_type(nn.AvgPool2d(2, divisor_override=1)(image), Tensor)
    assert_type(nn.CrossEntropyLoss(x[0], label_smoothing=0.1)(x, x.argmax(1)), Tensor)
    assert_type(nn.MSELoss(reduction="sum")(x, x), Tensor)
    assert_type(nn.LSTM(3, 4, batch_first=True)(x)[1], tuple[Tensor, Tensor])
    assert_type(nn.GRUCell(3, 4)(x), Tensor)
    assert_type(F.conv2d(image, image, stride=2), Tensor)
    assert_type(F.softmax(np.ones(3), -1), Tensor)
    activation: Callable[[Tensor], Tensor] = nn.GELU()
    nn.TransformerEncoderLayer(4, 2, 8, activation=activation)
    _, _ = nn.MaxPool2d(2, return_indices=True)(image)
    optimizer = optim.Adam(model.parameters(), lr=0.1, betas=[0.9, 0.99])
    optimizer.param_groups[0]["lr"] = Constant(optimizer).get_last_lr()[0] / 2


def draws(x: Tensor) -> None:
    normal, steps = distributions.Normal(x, 1.0), [distributions.ExpTransform()]
    assert_type(distributions.TransformedDistribution(normal, steps).rsample((2,)), Tensor)
    assert_type(distributions.Categorical(logits=x).probs, Tensor)
    assert_type(normal.log_prob(np.ones(3)), Tensor)
    assert_type(distributions.kl_divergence(normal, normal), Tensor)


def loss(w: Tensor, power: int = 2) -> Tensor:
    return (w**power).sum()


@fastad.no_grad()
def counted(x: Tensor) -> int:
    return x.ndim


def transforms(x: Tensor) -> None:
    with fastad.no_grad(), fastad.inference_mode(), fastad.set_grad_enabled(True):
        assert_type(counted(x), int)
    assert_type(fastad.enable_grad(loss)(x, power=3), Tensor)
    assert_type(fastad.inference_mode(loss)(x), Tensor)
    assert_type(fastad.autograd.grad(loss(x), x)[0], Tensor)
    assert_type(fastad.grad(loss)(x, power=3), Tensor)
    assert_type(fastad.value_and_grad(loss)(x), tuple[Tensor, Tensor])
    assert_type(fastad.vmap(loss)(x), Tensor)
    assert_type(func.jacrev(loss)(x), Tensor)
    assert_type(func.hessian(loss)(x), Tensor)
    assert_type(fastad.grad(loss)(np.ones(3)), Any)
    assert_type(fastad.grad(loss, argnums=(0,))(x), Any)
    assert_type(fastad.vmap(fastad.grad(loss), in_dims=(0, None))(np.ones((2, 3)), 3), Any)
    fastad.vmap(func.jacfwd(nn.Linear(3, 4)))(x)
    fastad.grad(lambda a, b: a * b)(1.0, 2.0)
    fastad.grad(fastad.compile(loss))(x)


def mistakes(x: Tensor) -> None:
    nn.Lineer(3, 4)  # rejected
    F.rellu(x)  # rejected
    optim.Adan([x])  # rejected
    distributions.Gauss(x, x)  # rejected
    func.jacobian(loss)  # rejected
    fastad.autograd.gradient(x, x)  # rejected
    fastad.cuda.is_availble()  # rejected
    nn.Dropout(rate=0.1)  # rejected
    nn.HuberLoss(size_average=True)  # rejected
    nn.LSTM(3, 4, layers=2)  # rejected
    F.conv2d(x, x, strides=2)  # rejected
    counted(x, 2)  # rejected


if __name__ == "__main__":
    ones = fastad.ones(2, 3)
    layers(ones)
    draws(ones)
    transforms(ones.clone().requires_grad_())
