"""Each library's fastest ordinary way to a loss and its gradients.

`LIBRARIES[name](loss, parameters, data)` returns a function from those arrays to
`(value, gradients)`, and a converter into the library's own array type, which is not timed.
With no parameters, the loss gives a tuple of arrays, which stand in for the value and gradients.
"""

from contextlib import chdir
from functools import partial, reduce
from importlib import import_module
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np

SHARED_NAMES = ("exp", "log", "log1p", "sin", "sqrt", "tanh", "where", "sum")

ARRAY_NAMES = (
    "amax", "amin", "concatenate", "cos", "cumprod", "linalg", "ones_like", "sign", "stack", "tril",
    "zeros_like",
)  # fmt: skip
TRANSFORMS = ("grad", "hessian", "jacfwd", "jacrev", "jvp", "vmap")


def _named(source, names):
    return {name: getattr(source, name) for name in names}


def _job(differentiate, loss, count):
    def alone(*args):
        first, *rest = loss(*args)
        return first, rest

    return differentiate(loss, tuple(range(count))) if count else alone


def _maths(source, **more):
    def fold(step, state, rows):
        return reduce(step, rows, state)

    return SimpleNamespace(**{"fold": fold, **_named(source, SHARED_NAMES), **more})


def _torch_maths(library):
    names = ("sigmoid", "relu", "logsumexp", "softmax")
    return _maths(
        library,
        **_named(library, (*names, *ARRAY_NAMES)),
        **_named(library.func, TRANSFORMS),
        softplus=library.nn.functional.softplus,
        constant=library.as_tensor,
        top=lambda x, k: library.topk(x, k).values,
        median=lambda x: library.median(x, -1).values,
        attend_causally=partial(library.nn.functional.scaled_dot_product_attention, is_causal=True),
    )


def _fold_by(scan):
    return lambda step, state, rows: scan(lambda state, row: (step(state, row), None), state, rows)[
        0
    ]


def _replayed(loss, parameters, data, is_rolled=False):
    import fastad

    m = _torch_maths(fastad)
    m.fold = _fold_by(fastad.scan) if is_rolled else m.fold
    both = _job(fastad.value_and_grad, partial(loss, m), len(parameters))
    return fastad.compile(both, strict=True), np.asarray


def _eager(name, loss, parameters, data):
    library = import_module(name)
    m, count = _torch_maths(library), len(parameters)

    def call(*args):
        variables = [argument.detach().requires_grad_() for argument in args[:count]]
        value = loss(m, *variables, *args[count:])
        return value.detach(), library.autograd.grad(value, variables)

    return _job(lambda *_: call, partial(loss, m), count), library.tensor


def _torch_compile(loss, parameters, data, mode=None):
    import torch

    torch.compiler.reset()
    m, argnums = _torch_maths(torch), tuple(range(len(parameters)))
    both = torch.func.grad_and_value(lambda *a: loss(m, *a), argnums)
    both = torch.compile(both, dynamic=False, mode=mode)
    return (lambda *args: both(*args)[::-1]), torch.tensor


def configured_jax():
    """JAX with float64, and without the dispatch thread that slows a small call."""
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return jax


def _jax(loss, parameters, data):
    jax = configured_jax()

    def attend_causally(*heads_first):
        steps_first = (each.swapaxes(1, 2) for each in heads_first)
        return jax.nn.dot_product_attention(*steps_first, is_causal=True).swapaxes(1, 2)

    fold = _fold_by(jax.lax.scan)
    names = ("sigmoid", "relu", "softplus", "logsumexp", "softmax")
    m = _maths(
        jax.numpy,
        **_named(jax.nn, names),
        **_named(jax.numpy, ARRAY_NAMES),
        **_named(jax, TRANSFORMS),
        fold=fold,
        constant=jax.numpy.asarray,
        top=lambda x, k: jax.lax.top_k(x, k)[0],
        median=lambda x: jax.numpy.median(x, -1),
        attend_causally=attend_causally,
    )
    both = jax.jit(_job(jax.value_and_grad, partial(loss, m), len(parameters)))

    def call(*args):
        result = both(*args)
        result[0].block_until_ready()
        return result

    return call, jax.numpy.asarray


def _pytensor(loss, parameters, data):
    import pytensor
    import pytensor.tensor as pt

    symbols = [pt.tensor(dtype=a.dtype.name, shape=a.shape) for a in (*parameters, *data)]
    value = loss(_maths(pt, softplus=pt.softplus), *symbols)
    outputs = [value, *pytensor.grad(value, symbols[: len(parameters)])]
    compiled = pytensor.function(symbols, outputs, mode="NUMBA", trust_input=True)

    def call(*args):
        value, *gradients = compiled(*args)
        return value, gradients

    return call, np.asarray


def _casadi(loss, parameters, data, generates_c=False):
    """Its scalar tape, built on NumPy arrays of symbols and called through its buffer interface.

    That runs in its virtual machine, or as generated C, which the system's compiler builds.
    """
    import casadi

    arrays = [*parameters, *data]
    symbols = [casadi.SX.sym("x", array.size) for array in arrays]
    grids = [np.empty(array.shape, object) for array in arrays]
    for grid, symbol in zip(grids, symbols, strict=True):
        for i, index in enumerate(np.ndindex(grid.shape)):
            grid[index] = symbol[i]

    def total(terms):
        return terms.sum() if isinstance(terms, np.ndarray) else casadi.sum1(terms)

    value = loss(_maths(SimpleNamespace(**{**vars(casadi), "sum": total, "where": None})), *grids)
    gradients = [casadi.densify(casadi.gradient(value, s)) for s in symbols[: len(parameters)]]
    options = {"cse": True}
    if generates_c:
        flags = {"flags": ["-O2", "-march=native"], "cleanup": False}
        options |= {"jit": True, "jit_cleanup": False, "compiler": "shell", "jit_options": flags}
    with TemporaryDirectory() as folder, chdir(folder):
        function = casadi.Function("f", symbols, [value, *gradients], options)
    buffer, run = function.buffer()
    results = [np.empty(1), *map(np.empty_like, parameters)]
    for i, result in enumerate(results):
        buffer.set_res(i, memoryview(result))

    def call(*args, keep_alive=function):
        for i, argument in enumerate(args):
            buffer.set_arg(i, memoryview(argument))
        run()
        return results[0][0], [result.copy() for result in results[1:]]

    return call, np.asarray


LIBRARIES = {
    "fastad": _replayed,
    "fastad-rolled": partial(_replayed, is_rolled=True),
    "fastad-eager": partial(_eager, "fastad"),
    "torch": partial(_eager, "torch"),
    "torch.compile": _torch_compile,
    "torch.compile reduce-overhead": partial(_torch_compile, mode="reduce-overhead"),
    "jax": _jax,
    "pytensor": _pytensor,
    "casadi": _casadi,
    "casadi-c": partial(_casadi, generates_c=True),
}


def is_installed(library):
    return find_spec(library.replace("-", ".").partition(".")[0]) is not None


def prepare(library, workload, convert=None):
    """A call without arguments, compiled on other inputs than the ones that it then runs on.

    `convert` replaces the library's own converter, to put the inputs on another device.
    """
    first, second = (workload.inputs(np.random.default_rng(seed)) for seed in (0, 1))
    function, own_converter = LIBRARIES[library](workload.loss, *first)
    convert = convert or own_converter
    for _ in range(3):
        function(*map(convert, first[0] + first[1]))
    return partial(function, *map(convert, second[0] + second[1]))


def check(call, workload):
    """A wrong answer has no speed. The reference is eager fastad, which tests hold to torch."""
    (value, gradients), (wanted_value, wanted) = call(), prepare("fastad-eager", workload)()
    for got, expected in zip([value, *gradients], [wanted_value, *wanted], strict=True):
        got, expected = np.asarray(got), np.asarray(expected)
        tolerance = 1e-10 if expected.dtype == np.float64 else 1e-4
        assert np.linalg.norm(got - expected) <= tolerance * np.linalg.norm(expected)
