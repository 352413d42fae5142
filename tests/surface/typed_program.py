"""A user's program, for mypy and pyright to check. It also runs, but for `mistakes`."""

from typing import assert_type

import numpy as np

import fastad
from fastad import Tensor, nn

Pair = tuple[Tensor, Tensor]


def operators(x: Tensor, flags: Tensor, array: np.ndarray) -> None:
    assert_type((x + 1, 1 + x), Pair)
    assert_type((x - array, 2.5 - x), Pair)
    assert_type((x * np.float32(2), 2 * x), Pair)
    assert_type((x / x, 1 / x), Pair)
    assert_type((x // 2, 2 // x), Pair)
    assert_type((x % 2, 2 % x), Pair)
    assert_type((x**2, 2**x), Pair)
    assert_type((x @ x.T, x.mT @ array), Pair)
    assert_type((x == 1, x != x), Pair)
    assert_type((x < 1, x >= array), Pair)
    assert_type((flags & flags, True | flags), Pair)
    assert_type((flags ^ True, x.long() << 1), Pair)
    assert_type((-x, ~flags), Pair)
    assert_type((abs(x), x[0, None, ..., 1:]), Pair)
    assert_type((len(x), float(x[0, 0]), 1 in x), tuple[int, float, bool])
    for row in x:
        assert_type(row, Tensor)
    (array * x).sum()
    np.exp(np.asarray(x))
    x[0], x[flags] = [1.0, 2.0, 3.0], 2
    x += 1
    x.data = x * 2


def methods(x: Tensor) -> None:
    assert_type((x.exp(), x.sum()), Pair)
    assert_type((x.sum(axis=0, keepdims=True), x.mean(dim=(0, 1))), Pair)
    assert_type((x.cumsum(0), x.cumsum(axis=0)), Pair)
    assert_type((x.max(), x.max(0).values), Pair)
    assert_type((x.min(x), x.min(dim=1, keepdim=True).indices), Pair)
    assert_type((x.median(), x.median(0).values), Pair)
    assert_type((x.var(), x.std(0, correction=0)), Pair)
    assert_type((x.nonzero(), x.nonzero(as_tuple=True)[0]), Pair)
    assert_type((x.unique(), x.unique(return_counts=True)[1]), Pair)
    assert_type((x.float(), x.to("cpu", fastad.float64)), Pair)
    assert_type((x.add_(1, alpha=2), x.clone().unsqueeze_(0)), Pair)
    assert_type((x.reshape(3, -1), x.where(x > 0, 0.0)), Pair)
    assert_type((x.size(), x.size(0)), tuple[fastad.Size, int])
    assert_type((x.type(), x.type(fastad.DoubleTensor)), tuple[str, Tensor])
    assert_type((x.is_cuda, x.numel(), x.dtype), tuple[bool, int, fastad.dtype])


def functions(x: Tensor, array: np.ndarray) -> None:
    assert_type((fastad.zeros(2, 3), fastad.randn((2, 3), dtype=fastad.float32)), Pair)
    assert_type((fastad.sin(input=x), fastad.ones_like(x, requires_grad=True)), Pair)
    assert_type((fastad.sum(array, axis=0), fastad.cat([x, array], axis=1)), Pair)
    assert_type((fastad.where(x > 0, x, 0), fastad.where(x > 0)[0]), Pair)
    assert_type((fastad.atleast_2d(x), fastad.atleast_2d(x, x)[0]), Pair)
    assert_type((fastad.linalg.norm(x, axis=0), fastad.linalg.svd(x).S), Pair)
    assert_type((fastad.special.expit(x), fastad.relu_(x)), Pair)
    assert_type((Tensor([1.0]), fastad.LongTensor([1])), Pair)
    assert_type(fastad.var_mean(x), Pair)
    assert_type(fastad.pi, float)


def loss(w: Tensor, scale: float) -> Tensor:
    return (w**2).sum() * scale


def transforms(x: Tensor) -> None:
    assert_type(fastad.compile(loss)(x, 2.0), Tensor)
    assert_type(fastad.compile(strict=True)(loss)(x, 2.0), Tensor)
    assert_type(fastad.grad(loss)(x, 2.0), Tensor)
    assert_type(fastad.compile(fastad.value_and_grad(loss))(x, 2.0), Pair)
    assert_type(fastad.vmap(loss, in_dims=(0, None))(x, 2.0), Tensor)
    assert_type(fastad.no_grad()(loss)(x, 2.0), Tensor)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer, self.scale = fastad.nn.Linear(3, 1), nn.Parameter(fastad.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.relu(self.layer(x)) * self.scale


def models(x: Tensor) -> None:
    model = Model()
    assert_type((model(x), model.layer(x)), Pair)
    assert_type(fastad.compile(model)(x), Tensor)
    model(x).sum().backward()
    with fastad.no_grad():
        model.scale -= 0.1 * model.scale.grad.clamp(-1, 1)
    fastad.optim.Adam(model.parameters(), lr=0.1).step()
    assert_type(fastad.distributions.Normal(x, 1.0).log_prob(x), Tensor)


def mistakes(x: Tensor) -> None:
    x.summ()  # rejected
    x.sum().summ()  # rejected
    x.sum(axes=0)  # rejected
    x.exp(1)  # rejected
    x.cumsum()  # rejected
    x.add_()  # rejected
    x.max(0).exp()  # rejected
    x.is_cuda = True  # rejected
    print(x + "1")  # rejected
    fastad.summ(x)  # rejected
    fastad.sin(x, x)  # rejected
    fastad.linalg.summ(x)  # rejected
    fastad.nn.Linaer(1, 1)  # rejected
    fastad.nn.functional.rellu(x)  # rejected
    fastad.optim.Adamm([x])  # rejected
    fastad.compile(loss)(x, 2.0).summ()  # rejected


if __name__ == "__main__":
    ones = fastad.ones(2, 3)
    operators(ones.clone(), ones > 0, ones.numpy())
    methods(ones.clone())
    functions(ones.clone(), ones.numpy())
    transforms(ones)
    models(ones)
