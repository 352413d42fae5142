"""Making tensors, sharing them with NumPy, and getting values back out."""

import copy
import pickle

import numpy as np
import pytest
import torch
from operations import DTYPES, assert_same

import fastad

GRID = np.arange(1.0, 13).reshape(3, 4)
LAYOUTS = {
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "fortran": np.asfortranarray,
    "read-only": lambda a: np.broadcast_to(a, a.shape),
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned": lambda a: np.rec.fromarrays([a.astype("uint8"), a])["f1"],
}


@pytest.mark.parametrize(
    "data",
    [
        *(1, 2.5, True, [], [[], []], range(3), [(1, 2), [3, 4.5]], [True, 0], 2**62),
        *(np.float64(1), np.int16(1), [np.float64(1), 2.5], [np.uint8(1), np.int8(1)], GRID),
    ],
    ids=repr,
)
def test_the_dtype_is_inferred_as_in_torch(data):
    assert_same(fastad.tensor(data), torch.tensor(data))


def test_tensors_and_arrays_can_be_nested_in_lists():
    nested = [[fastad.tensor(1.0, requires_grad=True), 2], np.array([3, 4])]
    assert_same(fastad.tensor(nested), np.array([[1, 2], [3, 4]], np.float32))


@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
@pytest.mark.parametrize("maker", ["tensor", "as_tensor", "FloatTensor"])
def test_tensors_of_one_element_in_a_list_are_numbers_but_arrays_keep_their_axes(maker):
    for parts in (lambda t: list(t.tensor([[1.0], [2.0]]))), lambda t: [np.ones(1, np.float32)] * 2:
        assert_same(getattr(fastad, maker)(parts(fastad)), getattr(torch, maker)(parts(torch)))


@pytest.mark.filterwarnings("error")
def test_a_shape_is_read_as_sizes_and_a_tuple_as_values():
    x = fastad.ones(2, 3)
    for make in fastad.Tensor, fastad.FloatTensor, x.new:
        assert make(x.shape).shape == make(x.size()).shape == (2, 3)
        assert make([2, 3]).tolist() == make((2, 3)).tolist() == [2, 3]


def test_float64_keeps_every_digit_of_a_python_float():
    assert fastad.tensor([0.1], dtype=fastad.float64).item() == 0.1
    assert fastad.full((), 0.1, dtype=fastad.float64).item() == 0.1


@pytest.mark.parametrize("name", DTYPES)
def test_a_dtype_equals_its_name_and_numpys(name):
    dtype = fastad.from_numpy(np.zeros(1, name)).dtype
    assert dtype is getattr(fastad, name) is pickle.loads(pickle.dumps(dtype))
    assert dtype == name and dtype == np.dtype(name) == dtype
    assert [dtype == other for other in DTYPES].count(True) == 1


@pytest.mark.parametrize("dtype", ["bytes", "uint32", "object", "datetime64[s]"])
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(TypeError, match=r"from_numpy: dtype .* is not supported"):
        fastad.from_numpy(np.zeros(1, dtype))


def test_other_devices_are_refused():
    assert fastad.zeros(1, device="cpu").device == "cpu"
    with pytest.raises(RuntimeError, match="zeros: device 'mps'"):
        fastad.zeros(1, device="mps")


@pytest.mark.parametrize("share", [fastad.from_numpy, fastad.as_tensor])
@pytest.mark.parametrize("layout", ["strided", "reversed", "fortran", "unaligned"])
def test_memory_is_shared_both_ways(share, layout):
    array = LAYOUTS[layout](GRID)
    tensor = share(array)
    array[0, 0], tensor[1, 1], tensor.numpy()[2, 2], np.asarray(tensor)[0, 3] = -1, -2, -3, -4
    assert tensor.tolist() == array.tolist()
    assert array[[0, 1, 2, 0], [0, 1, 2, 3]].tolist() == [-1, -2, -3, -4]


@pytest.mark.parametrize(
    "duplicate",
    [
        *(fastad.tensor, fastad.clone, copy.deepcopy, np.array),
        *(lambda x: x.to(copy=True), lambda x: x[[0, 1]], lambda x: x.flip(()), lambda x: x * 1),
        *(lambda x: x.sum(()), lambda x: x[0, 0].amax(), lambda x: fastad.cat([x])),
    ],
)
def test_a_copy_has_its_own_memory(duplicate):
    assert not np.shares_memory(np.asarray(duplicate(fastad.from_numpy(GRID))), GRID)


@pytest.mark.parametrize("replay", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_computes_the_same(layout, replay):
    def compute(x):
        return x.reshape(-1)[1:].log(), x @ x.T, x.sum(0), x[[2, 0]], x[:1].expand(2, 4) + 1

    function = fastad.compile(compute, strict=True) if replay else compute
    function(fastad.tensor(GRID + 1))
    assert_same(function(fastad.from_numpy(LAYOUTS[layout](GRID))), compute(torch.tensor(GRID)))


@pytest.mark.parametrize("layout", ["read-only", "byte-swapped"])
def test_a_write_that_cannot_reach_the_array_is_refused(layout):
    array = LAYOUTS[layout](GRID)
    with pytest.raises(RuntimeError, match=r"add_: .*read-only"):
        fastad.from_numpy(array)[0].add_(1)
    assert_same(fastad.tensor(array).add_(1), GRID + 1)


def test_reshaping_an_array_leaves_its_tensor_alone():
    array = np.zeros(4)
    tensor = fastad.from_numpy(array)
    array.resize((2, 2), refcheck=False)
    tensor.numpy().resize((4, 1), refcheck=False)
    assert tensor.shape == (4,)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_duplicate_is_a_leaf_of_its_own(duplicate):
    x = fastad.tensor(GRID, requires_grad=True)
    x.sum().backward()
    twin = duplicate(x)
    twin.sum().backward()
    assert_same((twin, twin.grad, x.grad), (GRID, np.full((3, 4), 2.0), np.ones((3, 4))))


def test_a_shallow_copy_shares_memory():
    x = fastad.zeros(2)
    copy.copy(x).add_(1)
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize(
    "read",
    [
        *(int, float, bool, "{:.2f}".format, lambda x: x.item(), lambda x: x.tolist()),
        *(lambda x: range(9)[x.long()], lambda x: -2.5 in x, lambda x: x in {x}),
    ],
)
def test_conversion_to_python(read):
    ours, theirs = read(fastad.tensor(-2.5)), read(torch.tensor(-2.5))
    assert (type(ours), ours) == (type(theirs), theirs)


def test_repr():
    x = fastad.tensor([1.0, 2.0], requires_grad=True)
    assert repr(x) == "tensor([1., 2.], requires_grad=True)"
    assert repr(x * 2) == "tensor([2., 4.], grad_fn=<mul backward>)"
    assert repr(x.detach().double()[0]) == "tensor(1., dtype=fastad.float64)"
    assert repr(fastad.zeros(0, 3)) == "tensor([], size=(0, 3))"
    assert repr(fastad.eye(2).long()) == repr(torch.eye(2).long())
    assert len(repr(fastad.zeros(10**5))) < 80


def test_a_subclass_raises_rather_than_giving_a_plain_tensor():
    with pytest.raises(TypeError, match="Parameter: subclasses"):
        type("Parameter", (fastad.Tensor,), {})([1.0])


def test_columns_print_with_equal_digits():
    assert repr(fastad.tensor([1 / 3, 1])) == repr(torch.tensor([1 / 3, 1]))


FLATTENED = """
    turned.sum(1); turned.amax(1); turned.argmax(1); turned.var(1); turned.softmax(1);
    turned.log_softmax(1); turned.tril(); t.cdist(turned, turned); x[0].expand(4, 4, 4).clone();
    x[:, :1].expand(4, 4, 4).float(); t.einsum("ij,jk->ki", x[0], x[1]); F.layer_norm(turned, [4]);
    F.group_norm(turned, 2); F.batch_norm(turned, None, None, training=True);
    F.max_pool1d(turned, 2); F.avg_pool2d(turned[None], 2); F.one_hot(turned.long() % 3, 3);
    F.conv1d(turned, x[:, :1, :2], groups=4);
    rnn.pad_packed_sequence(rnn.pack_sequence([x[0, :2], x[1]], False), True)[0];
    t.autograd.grad(F.linear(x.detach(), x[0]).sin().sum(), x)[0];
    t.autograd.grad(F.linear(x, w := x[0] * 1).sin().sum(), w)[0];
    t.autograd.grad(F.conv1d(x, x.detach()).sin().sum(), x, create_graph=True)[0];
    t.autograd.grad(x.mean(1).sin().sum(), x)[0]
"""


@pytest.mark.parametrize("source", [each.strip() for each in FLATTENED.split(";")])
def test_view_works_on_a_result_where_it_does_in_torch(source):
    def flattened(t):
        x = t.tensor(np.arange(64.0).reshape(4, 4, 4) % 7, requires_grad=True)
        names = {"t": t, "F": t.nn.functional, "rnn": t.nn.utils.rnn, "turned": x.permute(2, 1, 0)}
        return eval(source, {**names, "x": x}).view(-1)

    assert_same(flattened(fastad), flattened(torch))


def test_view_works_on_the_gradient_given_to_a_hook_or_a_function():
    def seen(t):
        class Spy(t.autograd.Function):
            forward = staticmethod(lambda ctx, x: x.clone())
            backward = staticmethod(lambda ctx, gradient: found.append(gradient.view(-1)))

        found, x = [], t.tensor(GRID, requires_grad=True)
        weights = x * 2, Spy.apply(x)
        weights[0].register_hook(lambda gradient: found.append(gradient.view(-1)))
        for weight in weights:
            t.nn.functional.linear(x.detach(), weight).sin().sum().backward()
        return found

    assert_same(seen(fastad), seen(torch))
