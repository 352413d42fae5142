"""One of each kind of thing that users pickle.

`released.pickle`, in tests/common, is what running this file wrote at commit 4f8790f.
"""

import pickle
import sys
from functools import partial

import numpy as np

import fastad
from fastad import distributions, func, nn, optim

X = np.array([0.5, 1.0, 2.0])


@fastad.compile(strict=True)
@fastad.grad
def decorated(x):
    return (x**3).sum()


def double_output(module, args, output):
    return 2 * output


class Tagged(nn.Parameter):
    def __new__(cls, size):
        return super().__new__(cls, fastad.ones(size))


def training():
    fastad.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 1))
    handle = model.register_forward_hook(double_output)
    optimiser = optim.Adam(model.parameters(), 0.1)
    state = model, optimiser, optim.lr_scheduler.StepLR(optimiser, 1, 0.5), handle
    step(*state[:3])
    return state


def step(model, optimiser, scheduler):
    optimiser.zero_grad()
    loss = model(fastad.arange(24.0).reshape(8, 3).square().sin()).square().sum()
    loss.backward()
    optimiser.step()
    scheduler.step()
    return loss.item()


def functions():
    return {
        "compile": fastad.compile(fastad.sin, check=True),
        "decorated": decorated,
        "model": fastad.compile(nn.Softmax(0)),
        "grad": fastad.compile(fastad.grad(fastad.linalg.norm)),
        "value_and_grad": fastad.value_and_grad(fastad.prod),
        "grad_and_value": func.grad_and_value(fastad.prod),
        "jacrev": func.jacrev(fastad.special.erf, chunk_size=2),
        "hessian": func.hessian(fastad.prod),
        "vmap": fastad.vmap(nn.functional.softplus, chunk_size=2),
        "method": fastad.compile(fastad.Tensor.contiguous),
        "functional_call": partial(func.functional_call, nn.Tanh(), {}),
        "native": fastad.compile(fastad.cos).native(X),
        "tape": fastad.record(fastad.exp, X).forward,
    }


def values():
    leaf = fastad.tensor(X, requires_grad=True)
    leaf.square().sum().backward()
    return {
        "tensors": [leaf, fastad.arange(6).reshape(2, 3).T, nn.Parameter(leaf.detach()), Tagged(2)],
        "constants": [fastad.float16, fastad.bool, fastad.channels_last, fastad.device("cpu")],
        "size": fastad.Size([2, 3]),
        "generator": fastad.Generator().manual_seed(3),
        "normal": distributions.Normal(1.0, 2.0),
        "operations": [fastad.linalg.eigh, fastad.autograd.gradcheck, fastad.compile],
    }


def everything():
    return {"training": training(), "functions": functions(), "values": values()}


if __name__ == "__main__":
    import stored

    sys.stdout.buffer.write(pickle.dumps(stored.everything()))
