"""Recurrent layers, their cells and packed sequences."""

import numpy as np
import pytest
import torch
from layer_checks import assert_parity, assert_same, normal, tensors, twins, with_gradients

import fastad
from fastad import nn
from fastad.core.trees import tree_map
from fastad.nn.utils import rnn

LENGTHS = [2, 4, 1, 4]
PADDED = normal(4, 4, 3)


def both(function, *arguments):
    """`function(nn, *arguments)` in fastad and in torch."""
    return [function(each.nn, *tensors(each, arguments)) for each in (fastad, torch)]


@pytest.mark.parametrize(
    ("name", "options", "shape", "state"),
    [
        ("RNN", {}, (3, 2, 3), None),
        ("RNN", {"num_layers": 2, "nonlinearity": "relu", "bias": False}, (3, 3), [(2, 4)]),
        ("GRU", {"bidirectional": True, "batch_first": True}, (2, 3, 3), [(2, 2, 4)]),
        ("GRU", {"num_layers": 2, "bias": False, "batch_first": True}, (2, 3), None),
        ("LSTM", {"num_layers": 2, "bidirectional": True}, (2, 2, 3), [(4, 2, 4), (4, 2, 4)]),
        ("LSTM", {"num_layers": 2, "proj_size": 2}, (2, 3), [(2, 2), (2, 4)]),
        ("LSTM", {"batch_first": True}, (0, 2, 3), None),
        ("RNNCell", {"nonlinearity": "relu"}, (2, 3), [(2, 4)]),
        ("GRUCell", {}, (3,), [(4,)]),
        ("LSTMCell", {"bias": False}, (2, 3), None),
        ("LSTMCell", {}, (3,), [(4,), (4,)]),
    ],
)
def test_against_torch(name, options, shape, state):
    def make(nn):
        return getattr(nn, name)(3, 4, **options)

    ours, theirs = twins(make)
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    state = state and tuple(normal(*each, seed=seed) for seed, each in enumerate(state))
    assert_parity(make, (normal(*shape), state if "LSTM" in name or not state else state[0]))


def test_second_derivatives_match_torch():
    def curvature(library, layer):
        loss = layer(library.tensor(PADDED))[0].square().sum()
        grads = library.autograd.grad(loss, layer.all_weights[0], create_graph=True)
        return library.autograd.grad(
            sum(each.square().sum() for each in grads), layer.all_weights[0]
        )

    assert_same(*map(curvature, (fastad, torch), twins(lambda nn: nn.LSTM(3, 2))))


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_a_long_sequence_is_rolled(name):
    def gradients(library, layer, x):
        return library.autograd.grad(layer(x)[0].square().sum(), list(layer.parameters()))

    ours, theirs = twins(lambda nn: getattr(nn, name)(3, 4, bidirectional=name == "GRU"))
    compiled = fastad.compile(lambda x: gradients(fastad, ours, x))
    for x in normal(70, 2, 3), normal(70, 2, 3, seed=1), normal(300, 2, 3):
        assert_same(compiled(fastad.tensor(x)), gradients(torch, theirs, torch.tensor(x)))
    assert len({len(each.tape) for each in compiled._tapes}) == 1 and compiled.recordings == 2


def run_packed(nn, layer, padded, state, lengths=LENGTHS):
    packed = nn.utils.rnn.pack_padded_sequence(padded, lengths, enforce_sorted=False)
    output, final = layer(packed, state)
    return nn.utils.rnn.pad_packed_sequence(output)[0], final


def run_alone(nn, layer, padded, state):
    runs = [
        layer(padded[:length, i], tree_map(lambda each, i=i: each[:, i], state))
        for i, length in enumerate(LENGTHS)
    ]
    outputs, finals = zip(*runs, strict=True)
    if isinstance(state, tuple):
        return rnn.pad_sequence(outputs), [
            fastad.stack(each, 1) for each in zip(*finals, strict=True)
        ]
    return rnn.pad_sequence(outputs), fastad.stack(finals, 1)


def test_a_packed_run_matches_torch():
    state = normal(2, 4, 2), normal(2, 4, 2, seed=1)
    assert_parity(lambda nn: nn.LSTM(3, 2, bidirectional=True), (PADDED, state), run_packed)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize(
    "resume",
    [
        lambda state: state * fastad.tensor([[1.0], [0.0], [1.0], [0.0]]),
        lambda state: fastad.cat([state, state], 1)[:, 1::2],
        lambda state: state.detach(),
    ],
    ids=["masked", "sliced", "detached"],
)
def test_a_packed_run_equals_each_sequence_alone_also_when_resumed(name, resume):
    layer, _ = twins(lambda nn: getattr(nn, name)(3, 2, 2, bidirectional=True))
    start = (normal(4, 4, 2), normal(4, 4, 2, seed=1)) if name == "LSTM" else normal(4, 4, 2)

    def twice(run):
        def function(padded, state):
            first, state = run(nn, layer, padded, state)
            state = tuple(map(resume, state)) if name == "LSTM" else resume(state)
            return first, run(nn, layer, padded.cos(), state)

        return with_gradients(fastad, function, layer, tensors(fastad, (PADDED, start)))

    assert_same(twice(run_packed), twice(run_alone))


@pytest.mark.parametrize("kind", [list, np.array, fastad.tensor])
@pytest.mark.parametrize("is_captured", [False, True])
def test_other_lengths_record_again(kind, is_captured):
    layer, theirs = twins(lambda nn: nn.GRU(3, 2))
    held, padded = kind(LENGTHS), fastad.tensor(PADDED)
    compiled = fastad.compile(
        lambda padded, lengths: run_packed(
            nn, layer, padded, None, held if is_captured else lengths
        )
    )
    # The first two have the same batch sizes, and the third as many rows.
    for lengths in [LENGTHS, [4, 2, 1, 4], [3, 3, 3, 2]] * 2:
        held[:] = kind(lengths)
        found = compiled(padded, None if is_captured else kind(lengths))
        assert_same(found, run_packed(torch.nn, theirs, torch.tensor(PADDED), None, lengths))
    assert compiled.recordings == 3


def test_a_packed_sequence_passes_through_a_compiled_module():
    layer, _ = twins(lambda nn: nn.GRU(3, 2))
    compiled = fastad.compile(layer)
    for lengths, recordings in (LENGTHS, 1), ([4, 2, 1, 4], 1), ([3, 3, 3, 2], 2):
        packed = rnn.pack_padded_sequence(PADDED, lengths, enforce_sorted=False)
        found = with_gradients(fastad, compiled, layer, [packed])
        assert isinstance(found[0][0], rnn.PackedSequence)
        assert_same(found, with_gradients(fastad, layer, layer, [packed]))
        assert compiled.recordings == recordings


SEQUENCES = [normal(length, 2, 3, seed=seed) for seed, length in enumerate(LENGTHS)]


@pytest.mark.parametrize(
    "use",
    [
        lambda rnn, parts: rnn.pad_sequence(parts),
        lambda rnn, parts: rnn.pad_sequence(parts, True, -1.0, "left"),
        lambda rnn, parts: rnn.pad_sequence(
            [each[:, 0, 0].long() for each in parts], padding_value=7
        ),
        lambda rnn, parts: rnn.pack_sequence(parts, enforce_sorted=False),
        lambda rnn, parts: rnn.pack_sequence(parts[1:3]).float(),
        lambda rnn, parts: rnn.pack_padded_sequence(
            rnn.pad_sequence(parts, True), [3, 2, 2, 1], True
        ),
        lambda rnn, parts: rnn.pad_packed_sequence(rnn.pack_sequence(parts, False), True, 9.0, 6),
        lambda rnn, parts: rnn.PackedSequence(*rnn.pack_sequence(parts, False)[:3]),
        lambda rnn, parts: rnn.unpack_sequence(rnn.pack_sequence(parts, False)),
    ],
)
def test_packing_and_padding_match_torch(use):
    assert_same(*both(lambda nn, *parts: use(nn.utils.rnn, parts), *SEQUENCES))


def test_a_step_compiles_to_few_kernels():
    def instructions(steps):
        layer = nn.LSTM(8, 16)
        step = fastad.compile(lambda x: layer(x)[0].sum().backward())
        step(fastad.ones(steps, 4, 8))
        return int(step.explain().partition(" instructions")[0].split()[-1])

    # A product and a loop each way, and at most one product for the weight's gradient.
    assert instructions(5) - instructions(4) <= 5


@pytest.mark.parametrize(
    "misuse",
    [
        lambda nn, x: nn.LSTM(3, 0),
        lambda nn, x: nn.LSTM(3, 2.0),
        lambda nn, x: nn.LSTM(3, 2, 0),
        lambda nn, x: nn.LSTM(3, 2, proj_size=2),
        lambda nn, x: nn.GRU(3, 2, proj_size=1),
        lambda nn, x: nn.GRU(3, 2, 2, dropout=2),
        lambda nn, x: nn.RNN(3, 2, nonlinearity="gelu"),
        lambda nn, x: nn.GRU(2, 2)(x),
        lambda nn, x: nn.GRU(3, 2)(x[0, 0]),
        lambda nn, x: nn.GRU(3, 2)(x[:0]),
        lambda nn, x: nn.GRU(3, 2)(x.double()),
        lambda nn, x: nn.GRU(3, 3)(x, x[0]),
        lambda nn, x: nn.GRU(3, 3)(x, x[:1, :1]),
        lambda nn, x: nn.LSTM(3, 3)(x, (x[:1], x[:2])),
        lambda nn, x: nn.GRUCell(3, 3)(x),
        lambda nn, x: nn.GRUCell(3, 3)(x[0], x[0, :1]),
        lambda nn, x: nn.utils.rnn.pack_padded_sequence(x, LENGTHS),
        lambda nn, x: nn.utils.rnn.pack_padded_sequence(x, [3, 2, 1, 0]),
        lambda nn, x: nn.utils.rnn.pack_padded_sequence(x, [3, 2]),
        lambda nn, x: nn.utils.rnn.pad_sequence([]),
        lambda nn, x: nn.utils.rnn.pad_sequence([x, x[:, :2]]),
        lambda nn, x: nn.utils.rnn.pad_packed_sequence(
            nn.utils.rnn.pack_sequence([x]), total_length=3
        ),
    ],
)
def test_errors_are_of_torchs_kind(misuse):
    with pytest.raises(Exception) as expected:
        misuse(torch.nn, torch.ones(4, 4, 3))
    with pytest.raises(expected.type):
        misuse(nn, fastad.ones(4, 4, 3))


def test_lengths_and_batch_sizes_must_fit_the_data():
    with pytest.raises(RuntimeError, match="do not fit"):
        rnn.pack_padded_sequence(PADDED, [5, 1, 1, 1])
    for sizes in [2, 1], [1, 3]:
        with pytest.raises(RuntimeError, match="batch_sizes"):
            nn.GRU(3, 2)(rnn.PackedSequence(fastad.ones(4, 3), fastad.tensor(sizes)))
