"""Write coverage.md from the public names in the code."""

import pkgutil
import textwrap
from importlib import import_module
from pathlib import Path

import fastad
from fastad.interop.numpy.ufuncs import _SCIPY

PAGE = Path(__file__).with_suffix(".md")
MODULES = """
    autograd autograd.function autograd.functional func jit fft linalg special nn nn.functional
    nn.init nn.parallel nn.utils nn.utils.rnn optim optim.lr_scheduler distributions
    distributions.constraints distributions.transforms cuda accelerator backends multiprocessing
    testing utils.data utils.dlpack utils.hooks
"""
INTRODUCTION = """# What is covered

Every public name, as `make declarations` finds them in the code. Any other name raises
`AttributeError`, but in [`fastad.scipy`](science.md), where it is SciPy's own.
[Tensors and operations](operations.md), [Derivatives](autograd.md) and [Models](models.md) list the
differences from torch.
"""


def section(title, names):
    listed = " ".join(f"`{name}`" for name in sorted(names, key=lambda name: (name.lower(), name)))
    return f"## {title}\n\n{textwrap.fill(listed, 100)}\n"


def scipy_ufuncs():
    special = import_module("scipy.special")
    covered = [getattr(special, name) for name in _SCIPY]
    return {name for name in special.__all__ if getattr(special, name) in covered}


def scipy_modules():
    found = pkgutil.walk_packages(fastad.scipy.__path__, "fastad.scipy.")
    return [import_module(name) for name in sorted(x.name for x in found) if "._" not in name]


def text():
    functions = set(fastad.__all__) - {name.partition(".")[0] for name in MODULES.split()}
    methods = {name for name in dir(fastad.Tensor) if not name.startswith("_")}
    in_place = {name for name in methods if name.endswith("_")}
    sections = [
        section("In `fastad`, and methods of `Tensor` too", functions & methods),
        section("In `fastad` alone", functions - methods),
        section("Methods and attributes of `Tensor` alone", methods - functions - in_place),
        section("Methods that work in place", in_place - functions),
        *(
            section(f"`{name}`", import_module(f"fastad.{name}").__all__)
            for name in MODULES.split()
        ),
        section("`utils.tensorboard`, with the extra `tensorboard`", ["SummaryWriter"]),
        section("`numpy`, beside NumPy's own names", fastad.numpy._covered),
        section("Ufuncs of `scipy.special` that take tensors", scipy_ufuncs()),
        *(section(f"`{each.__name__}`", each._covered) for each in scipy_modules()),
    ]
    return "\n".join([INTRODUCTION, *sections])


if __name__ == "__main__":
    PAGE.write_text(text())
