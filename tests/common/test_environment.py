"""Dtypes, devices and sizes, as programs written for torch use them."""

import pickle

import pytest
import torch
from operations import DTYPES, assert_same

import fastad


def in_both(source):
    return [eval(source, {"t": library, "pickle": pickle}) for library in (fastad, torch)]


@pytest.mark.parametrize(
    "source",
    [
        "[getattr(t.finfo(each), name) for each in (t.half, t.float, t.double) for name in "
        "'bits eps max min tiny smallest_normal resolution dtype'.split()]",
        "[(each.min, each.max, each.bits) for each in map(t.iinfo, (t.uint8, t.long))]",
        "t.finfo() == t.finfo(t.float32), t.finfo() == t.finfo(t.float64)",
        "t.Size([2, 3]).numel(), t.Size([2, 3])[1:], (1,) + t.Size([2]), t.Size([2]) == (2,)",
        "t.device('cpu'), str(t.device('cuda', 1)), t.device('cuda:1').index, t.device('cpu').type",
        "pickle.loads(pickle.dumps([t.device('cuda:0'), t.Size([1]), t.FloatTensor([1]).type()]))",
        "t.ones(1).device == t.device('cpu') == t.get_default_device(), t.ones(1).is_cuda",
        "isinstance(t.ones(1), t.FloatTensor), isinstance(t.ones(1), t.LongTensor)",
        "isinstance(1.0, t.FloatTensor), t.DoubleTensor.dtype, t.ones(1).dtype == t.bfloat16",
        "t.result_type(t.ones(1).int(), 1.5), t.result_type(t.ones(1).half(), t.ones(()).double())",
        "t.ones(2, 3).T.to(t.double, memory_format=t.contiguous_format).is_contiguous()",
        "t.ones(2, 3).T.clone(memory_format=t.preserve_format).is_contiguous()",
        "[(x := t.ones(1)).to(t.float, False, copy) is x for copy in (False, True)]",
    ],
)
def test_answers_are_torchs(source):
    ours, theirs = in_both(source)
    assert repr(ours) == repr(theirs).replace("torch.", "fastad.").replace("'fastad.", "'torch.")


@pytest.mark.parametrize("first", DTYPES)
def test_relations_between_dtypes(first):
    for second in DTYPES:
        pair = f"t.{first}, t.{second}"
        ours, theirs = in_both(f"str(t.promote_types({pair})).split('.')[1], t.can_cast({pair})")
        assert ours == theirs


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("t.ones(1).cuda('cpu')", RuntimeError, "expected a CUDA device"),
        ("t.Generator('mps')", RuntimeError, "device 'mps' is not supported"),
        ("t.set_default_device('mps')", RuntimeError, "device 'mps' is not supported"),
        ("t.device('gpu')", RuntimeError, "expected a name"),
        ("t.ones(1, dtype=t.bfloat16)", TypeError, "bfloat16 is not supported"),
        ("t.ones(1).bfloat16()", TypeError, "bfloat16 is not supported"),
        ("t.ones(1).type('torch.sparse.FloatTensor')", TypeError, "is not supported"),
        ("t.ones(1).to(memory_format=t.channels_last)", NotImplementedError, "channels_last"),
        ("t.ones_like(t.ones(1), memory_format=1)", NotImplementedError, "ones_like: memory"),
        ("t.finfo(t.int32)", TypeError, "use iinfo"),
        ("t.iinfo(t.bool)", TypeError, "integer dtype"),
        ("t.set_default_dtype(t.int32)", TypeError, "floating point"),
    ],
)
def test_what_is_unsupported_says_so(source, error, message):
    with pytest.raises(error, match=message):
        eval(source, {"t": fastad})


def test_the_default_dtype_reaches_every_constructor_and_replay():
    def made(t):
        filled = t.zeros(1), t.full((1,), 0.1), t.eye(1), t.scalar_tensor(1), 0 * t.randn(1)
        ranges = t.arange(0.1, 1), t.linspace(0, 1, 4), t.logspace(0, 1, 3), t.arange(3) / 3
        return filled, ranges, t.tensor([0.1]), t.Tensor([0.1]), t.distributions.Normal(0, 1).mean

    compiled = fastad.compile(lambda: made(fastad), strict=True)
    for name in ("float32", "float64"):
        try:
            for library in (fastad, torch):
                library.set_default_dtype(getattr(library, name))
            assert fastad.get_default_dtype() == name
            assert_same([made(fastad), compiled(), compiled()], [made(torch)] * 3)
        finally:
            for library in (fastad, torch):
                library.set_default_dtype(library.float32)
    assert compiled.recordings == 2


def test_a_device_and_a_size_can_be_arguments():
    compiled = fastad.compile(lambda size, device: fastad.ones(size, device=device), strict=True)
    for size in (2, 2, 3):
        assert_same(compiled(fastad.Size([size]), fastad.device("cpu")), torch.ones(size))
    assert compiled.recordings == 2


def test_the_ends_of_a_linspace_are_live():
    compiled = fastad.compile(lambda end: fastad.linspace(0, end, 5), strict=True)
    for end in (1.0, 2.5):
        assert_same(compiled(end), torch.linspace(0, end, 5))
    assert compiled.recordings == 1
