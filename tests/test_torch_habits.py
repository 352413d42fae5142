"""Small things that published torch code relies on. Each function runs in both libraries."""

import io

import numpy as np
import pytest
import torch

import fastad

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|overload)")


def shapes(t):
    shape = t.zeros(2, 3, 4).shape
    found = shape, shape[1:], shape[:1] + (5,), (5,) + shape, shape * 2  # noqa: RUF005
    return [(type(each) is t.Size, each.numel(), tuple(each)) for each in found]


def factors_before_tensors(t):
    x, y = t.tensor([1.0, 2.0]), t.tensor([4.0, 8.0])
    found = t.add(x, 2, y), x.sub(2, y), x.addcdiv(3, x, y), x.clone().addcmul_(-1, y, y).add_(2, x)
    return [each.tolist() for each in found]


def windows_follow_their_base(t):
    windows = (x := t.zeros(4)).unfold(0, 2, 1)
    x[1] = 1
    windows[2, 1] = 2
    return windows.tolist(), x.tolist()


def default_type(t):
    t.set_default_tensor_type(t.DoubleTensor)
    found = t.ones(1).type()
    t.set_default_tensor_type("torch.FloatTensor")
    return found, t.ones(1).type(), isinstance(t.ones(1), t.cuda.FloatTensor)


def blocks(t):
    with t.device("cpu") as device, t.backends.cudnn.flags(enabled=False):
        return device.type, t.ones(1).device.type, t.backends.mps.is_available()


def older_assertion(t):
    t.testing.assert_allclose(t.tensor([1.0, np.nan]), [1.00005, np.nan])
    with pytest.raises(AssertionError) as error:
        t.testing.assert_allclose(t.ones(1), t.ones(1).double() + 1e-3)
    return "not close" in str(error.value)


def private_names(t):
    fan = t.nn.init._calculate_correct_fan(t.ones(2, 3, 4), "fan_out")
    return fan, t._C._LinAlgError is t.linalg.LinAlgError


def data_parallel(t):
    wrapped = t.nn.DataParallel(t.nn.PReLU(init=0.5))
    is_distributed = isinstance(wrapped, t.nn.parallel.DistributedDataParallel)
    return wrapped(-t.ones(1)).tolist(), list(wrapped.state_dict()), is_distributed


def lazy_property_first_read_without_grad(t):
    class Law:
        @t.distributions.utils.lazy_property
        def scale(self):
            return 3 * raw

    raw, law = t.ones((), requires_grad=True), Law()
    with t.no_grad():
        first = law.scale
    return t.autograd.grad(law.scale, raw)[0].item(), law.scale is first


def walking_the_graph(t):
    class Scale(t.autograd.Function):
        @staticmethod
        def forward(ctx, x, other):
            ctx.options, ctx.shift = {"by": 2}, x + 1
            return x * 1, x * 2

        @staticmethod
        def backward(ctx, first, second):
            return second * ctx.options["by"], None

    x = t.ones((), requires_grad=True)
    y = Scale.apply(x, t.ones(()))[1].exp()
    ((node, position),) = y.grad_fn.next_functions
    (leaf, _), constant = node.next_functions
    node.options["by"], shift = 0, node.shift.item()
    y.backward()
    return position, leaf.variable is x, constant, shift, x.grad.item(), node.options


def own_saving_and_loading(t):
    class Tagged(t.nn.PReLU):
        def _save_to_state_dict(self, destination, prefix, keep_vars):
            super()._save_to_state_dict(destination, prefix, keep_vars)
            destination[f"{prefix}tag"] = t.ones(1)

        def _load_from_state_dict(self, state, prefix, *rest):
            tag = state.pop(f"{prefix}tag")
            super()._load_from_state_dict(state, prefix, *rest)
            self.total = (tag + self.weight).item()

    state = t.nn.Sequential(Tagged(init=2.0), t.nn.PReLU(init=3.0)).state_dict()
    model = t.nn.Sequential(Tagged(), t.nn.PReLU(), t.nn.PReLU())
    keys = model.load_state_dict({**state, "0.odd": 1, "7.weight": 1}, strict=False)
    return list(state), model[0].total, model[1].weight.item(), [*map(sorted, keys)]


@pytest.mark.parametrize(
    "habit",
    [
        shapes, factors_before_tensors, windows_follow_their_base, default_type, blocks,
        older_assertion, private_names, data_parallel, lazy_property_first_read_without_grad,
        walking_the_graph, own_saving_and_loading,
    ],
)  # fmt: skip
def test_the_result_is_torchs(habit):
    assert habit(fastad) == habit(torch)


def test_the_accelerator_is_the_gpu():
    expected = "cuda" if fastad.cuda.is_available() else None
    assert fastad.accelerator.current_accelerator(check_available=True) == expected


def test_the_version_can_be_saved():
    fastad.save({"version": fastad.__version__}, file := io.BytesIO())
    assert fastad.load(io.BytesIO(file.getvalue())) == {"version": fastad.__version__}


def test_overlapping_windows_refuse_a_write_that_has_no_one_result():
    with pytest.raises(RuntimeError, match="single memory location"):
        fastad.zeros(9).unfold(0, 2, 1)[:2].add_(1)


def test_a_shape_passes_through_a_compiled_function_and_an_arrays_is_a_tuple():
    step = fastad.compile(lambda x, a, shape: (x.reshape(shape).shape, type(a.shape) is tuple))
    for shape in [(2, 3), (2, 3), (3, 2)]:
        assert step(fastad.ones(6), np.ones(2), fastad.ones(shape).shape) == (shape, True)
    assert step.recordings == 2
