"""Every layer, with torch's weights, against torch: values, gradients, keys and repr."""

import inspect
from functools import partial

import numpy as np
import pytest
import torch
from layer_checks import assert_parity, assert_same, normal, tensors, twins, with_gradients
from scipy.stats import ks_2samp

import fastad
from fastad import nn

ROWS, LINES, IMAGES = normal(3, 4), normal(2, 4, 7), normal(2, 4, 5, 6)
PAIR = ROWS, normal(3, 4, seed=1)
CHANCES = np.exp(PAIR[1]) / np.exp(PAIR[1]).sum(1, keepdims=True)
CLASSES = np.array([3, 0, 1])
WEIGHTS = [0.5, 1.0, 2.0, 3.0]

LAYERS = {
    **dict.fromkeys(
        [
            "Identity(7, unused=1)", "Linear(4, 2)", "Linear(4, 2, False)", "Sigmoid()", "Tanh()",
            "LogSigmoid()", "Tanhshrink()", "Softsign()", "ReLU()", "ReLU6()", "SELU()", "SiLU()",
            "Mish()", "Hardsigmoid()", "Hardswish()", "ELU(0.7)", "CELU(0.5)", "Hardshrink(0.2)",
            "Softshrink()", "Softmax(0)", "Softmin(1)", "LogSoftmax(dim=-1)", "GLU()",
            "GELU('tanh')", "LeakyReLU(0.3)", "Softplus(2.0, 1.0)", "Hardtanh(-0.5, 0.2)",
            "Threshold(0.1, 3.0)", "PReLU(4)", "Dropout(0.3).eval()", "LayerNorm(4, 0.1)",
            "LayerNorm([3, 4], bias=False)", "RMSNorm(4)", "BatchNorm1d(4, momentum=None)",
            "BatchNorm1d(4, 0.1, 0.3, False)", "BatchNorm1d(4).eval()", "Unflatten(1, (2, -1))",
            "Sequential(nn.Linear(4, 3), nn.ReLU(True), nn.Sequential(nn.Tanh()))",
        ],
        (ROWS,),
    ),
    **dict.fromkeys(
        [
            "Conv1d(4, 2, 3, 2, 1)", "Conv1d(4, 2, 2, padding='same', padding_mode='circular')",
            "ConvTranspose1d(4, 2, 3, 2, 1, 1, 2)", "MaxPool1d(3, 2, 1, 1, True)", "AvgPool1d(2)",
            "AdaptiveMaxPool1d(3, True)", "AdaptiveAvgPool1d(3)", "Dropout1d().eval()",
            "BatchNorm1d(4, track_running_stats=False).eval()", "GroupNorm(2, 4)",
        ],
        (LINES,),
    ),
    **dict.fromkeys(
        [
            "Conv2d(4, 2, (3, 2), dilation=2, groups=2, bias=False)", "Conv3d(2, 1, 3)",
            "Conv2d(4, 2, 2, padding=(1, 2), padding_mode='reflect')", "ConvTranspose2d(4, 1, 2)",
            "MaxPool2d(2, ceil_mode=True)", "AvgPool2d(3, 2, 1, False, False)", "Flatten()",
            "AdaptiveMaxPool2d((2, 3))", "AdaptiveAvgPool2d((None, 2))", "BatchNorm2d(4)",
            "Dropout2d(0.0)", "Upsample((3, 7), None, 'bilinear', True)", "Upsample(None, 2.0)",
        ],
        (IMAGES,),
    ),
    **dict.fromkeys(
        [
            "L1Loss()", "MSELoss(reduction='none')", "SmoothL1Loss(beta=0.5)",
            "HuberLoss('sum', 0.5)", "PoissonNLLLoss()", "CosineSimilarity(0)",
            "KLDivLoss(None, None, 'batchmean', True)", "PairwiseDistance(3.0)",
        ],
        PAIR,
    ),
    "GaussianNLLLoss(full=True)": (*PAIR, CHANCES),
    "BCELoss()": (CHANCES, CHANCES[::-1].copy()),
    "BCEWithLogitsLoss(pos_weight=weights)": (ROWS, CHANCES),
    "NLLLoss(weights, ignore_index=0)": (ROWS, CLASSES),
    "CrossEntropyLoss(weights, label_smoothing=0.1)": (ROWS, CLASSES),
    "CrossEntropyLoss(reduction='none')": (ROWS, CHANCES),
    "CrossEntropyLoss()": (ROWS[0], np.array(2)),
    "CrossEntropyLoss(weights)": (ROWS[0], CHANCES[0]),
    "Embedding(4, 2)": (CLASSES,),
    "Embedding(4, 2, -1, scale_grad_by_freq=True)": (np.array([[3, 0], [1, 1]]),),
}  # fmt: skip


def maker(source):
    def make(nn):
        library = torch if nn is torch.nn else fastad
        return eval(f"nn.{source}", {"nn": nn, "weights": library.tensor(WEIGHTS)})

    return make


@pytest.mark.parametrize("source", LAYERS)
def test_layer(source):
    ours, theirs = twins(maker(source))
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for name, value in vars(theirs).items():
        if not name.startswith("_") and name != "name" and not source.startswith("ReLU6"):
            assert getattr(ours, name) == value, name
    # Torch's derivative of the hard sigmoid is a sixth in float32.
    tolerance = 1e-7 if source == "Hardsigmoid()" else 1e-10
    assert_parity(maker(source), LAYERS[source], tolerance=tolerance)


def test_every_module_is_tested():
    elsewhere = ("Module", "Parameter", "Buffer", "RNN", "GRU", "LSTM", "Multihead", "Transformer")
    elsewhere += ("DataParallel",)
    names = {name for name in nn.__all__ if name[0].isupper() and not name.startswith(elsewhere)}
    assert names == {source.partition("(")[0] for source in LAYERS}


def test_constructors_take_torchs_parameters_in_torchs_order():
    def listed(signature):
        return [(name, each.default) for name, each in signature.parameters.items()]

    for name in {source.partition("(")[0] for source in LAYERS} | {"MultiheadAttention", "RNNCell"}:
        ours, theirs = getattr(nn, name), listed(inspect.signature(getattr(torch.nn, name)))
        if [each for each, _ in theirs] not in (["args", "kwargs"], ["args"]):
            deprecated = [("min_value", None), ("max_value", None)]
            found = listed(inspect.signature(ours))
            assert found == [each for each in theirs if each not in deprecated], name


@pytest.mark.parametrize(
    "source",
    ["Linear(300, 200)", "Conv2d(8, 200, 3, groups=2)", "ConvTranspose1d(9, 200, 3)", "PReLU(3)",
     "Embedding(300, 20, 1)", "LSTM(20, 60)", "GRUCell(20, 70)", "LayerNorm(3)", "BatchNorm1d(3)",
     "MultiheadAttention(200, 2, add_bias_kv=True)", "MultiheadAttention(60, 2, kdim=9)"],
)  # fmt: skip
def test_initial_values_are_distributed_as_torchs(source):
    fastad.manual_seed(0)
    torch.manual_seed(0)
    ours, theirs = (maker(source)(each).state_dict() for each in (nn, torch.nn))
    for key, value in theirs.items():
        assert ours[key].numpy().dtype == value.numpy().dtype
        assert (ours[key] == 0).sum().item() == (value == 0).sum().item()
        assert ks_2samp(ours[key].numpy().ravel(), value.numpy().ravel()).pvalue > 1e-3, key


CAUSAL = np.triu(np.ones((3, 5), bool), 1)
PADDING = np.arange(5) >= np.array([[5], [3]])


@pytest.mark.parametrize(
    ("options", "shapes", "keywords"),
    [
        ({}, [(3, 2, 4), (5, 2, 4), (5, 2, 4)], {"attn_mask": CAUSAL, "is_causal": True}),
        ({"bias": False}, [(3, 4), (5, 4), (5, 4)], {"key_padding_mask": PADDING[1]}),
        (
            {"batch_first": True, "kdim": 3, "vdim": 2},
            [(2, 3, 4), (2, 5, 3), (2, 5, 2)],
            {"attn_mask": CAUSAL, "key_padding_mask": PADDING, "need_weights": False},
        ),
        (
            {"add_bias_kv": True, "add_zero_attn": True},
            [(3, 2, 4), (5, 2, 4), (5, 2, 4)],
            {"attn_mask": normal(4, 3, 5), "average_attn_weights": False},
        ),
    ],
)
def test_attention(options, shapes, keywords):
    def make(nn):
        return nn.MultiheadAttention(4, 2, **options)

    ours, theirs = twins(make)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    inputs = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert_parity(make, (inputs, keywords), lambda _, layer, given, named: layer(*given, **named))


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize(
    "source",
    [
        "Transformer(4, 2, 2, 1, 3, 0.0, batch_first=True)",
        "Transformer(4, 1, 1, 1, 3, 0.0, 'gelu', None, None, 0.1, True, True, False)",
    ],
)
def test_transformer(source):
    def call(nn, model, src, tgt, padding):
        causal = nn.Transformer.generate_square_subsequent_mask(3, dtype=src.dtype)
        return model(src, tgt, None, causal, None, padding, memory_key_padding_mask=padding)

    ours, theirs = twins(maker(source))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_parity(maker(source), (normal(2, 5, 4), normal(2, 3, 4), PADDING), call)


@pytest.mark.parametrize(
    "source",
    ["Linear(6, 2)", "Conv2d(4, 2, 3)", "Conv2d(4, 4, 1, groups=4, bias=False)", "MaxPool2d(2)",
     "MaxPool2d(1)", "MaxPool2d(5, 1, 1)", "AvgPool2d(1)", "AdaptiveAvgPool2d(1)", "BatchNorm2d(4)",
     "BatchNorm2d(4, affine=False).eval()", "LayerNorm(6)", "GroupNorm(2, 4, affine=False)",
     "ConvTranspose2d(4, 1, 2, bias=False)", "Upsample(None, 1)", "Dropout(1.0)", "GELU()"],
)  # fmt: skip
def test_a_result_may_be_changed_in_place(source):
    def call(nn, layer, x):
        y = layer(x)
        y += 0.5 * y.detach().sin()
        return nn.ReLU(inplace=True)(y), x * x

    ours, theirs = twins(maker(source))
    assert_same(
        with_gradients(fastad, partial(call, nn, ours), ours, [tensors(fastad, IMAGES)]),
        with_gradients(torch, partial(call, torch.nn, theirs), theirs, [tensors(torch, IMAGES)]),
    )


def test_a_sparse_embedding_has_the_same_gradient_in_a_dense_tensor():
    ours, theirs = twins(maker("Embedding(4, 2, sparse=True)"))
    for layer, library in (ours, fastad), (theirs, torch):
        layer(library.tensor([3, 0, 3])).sin().sum().backward()
    assert repr(ours) == repr(theirs)
    assert_same(ours.weight.grad, theirs.weight.grad.to_dense())


def test_a_transposed_convolution_meets_an_output_size():
    ours, theirs = twins(maker("ConvTranspose2d(4, 1, 3, 2, 1)"))
    found = ours(tensors(fastad, IMAGES), (2, 1, 10, 11))
    assert_same(found, theirs(tensors(torch, IMAGES), (2, 1, 10, 11)))
    with pytest.raises(ValueError, match="9 to 10, not 11"):
        ours(IMAGES, (11, 11))


@pytest.mark.parametrize(
    "source", ["Dropout()", "GRU(4, 3, 2, dropout=0.5)", "MultiheadAttention(4, 2, 0.5)"]
)
def test_dropout_draws_afresh_in_a_replay_and_stops_in_eval(source):
    layer, x = maker(source)(nn).double(), fastad.tensor(ROWS)

    def run(x):
        output = layer(x, x, x) if source.startswith("Multi") else layer(x)
        return output[0] if isinstance(output, tuple) else output

    compiled, draws = fastad.compile(run), []
    for function in run, compiled:
        fastad.manual_seed(1)
        draws.append([function(x) for _ in range(3)])
    assert_same(*draws)
    assert draws[1][1].tolist() != draws[1][2].tolist()
    layer.eval()
    assert_same([compiled(x), compiled(x)], [run(x), run(x)])
    assert compiled.recordings == 2


def test_the_old_way_to_choose_a_reduction():
    with pytest.warns(UserWarning, match="deprecated"):
        assert (nn.MSELoss(False).reduction, nn.NLLLoss(reduce=False).reduction) == ("sum", "none")


def test_a_pretrained_embedding_shares_its_table_and_is_frozen():
    table = fastad.tensor(ROWS)
    layer = nn.Embedding.from_pretrained(table, padding_idx=1)
    table += 1
    assert layer(np.array([1])).tolist() == [table[1].tolist()]
    assert not layer.weight.requires_grad


@pytest.mark.parametrize(
    "source",
    [
        "ReLU(True, 1)", "Tanh(inplace=True)", "Threshold(1)", "Dropout(1.5)", "Linear(-1, 2)",
        "Linear(2, 2, dtype=int)", "Conv1d(3, 4, 1, groups=2)", "Conv1d(2, 2, 1, padding='full')",
        "Conv1d(2, 2, 1, 2, 'same')", "Conv2d(2, 2, 1, padding_mode='mirror')", "GroupNorm(3, 4)",
        "Embedding(3, 2, 3)", "MultiheadAttention(5, 2)", "MultiheadAttention(0, 1)",
        "Hardtanh(1.0, 0.0)", "BatchNorm2d(4)(weights)", "BatchNorm1d(4)(weights[None])",
        "MultiheadAttention(4, 2)(*[weights] * 3)",
        "MultiheadAttention(2, 2)(*[weights[None]] * 3)",
        "MultiheadAttention(4, 2)(*[weights[None]] * 3, is_causal=True)",
        "MultiheadAttention(4, 2)(*[weights[None]] * 3, attn_mask=weights[None])",
        "MultiheadAttention(4, 2)(*[weights[None]] * 3, key_padding_mask=weights)",
    ],
)  # fmt: skip
def test_errors_are_of_torchs_kind(source):
    with pytest.raises(Exception) as expected:
        maker(source)(torch.nn)
    with pytest.raises(expected.type):
        maker(source)(nn)


@pytest.mark.parametrize("name", ["MSELoss", "SmoothL1Loss", "BCEWithLogitsLoss"])
def test_a_replay_follows_an_option_that_a_base_class_declares(name):
    loss, x = getattr(nn, name)(), fastad.full((4,), 0.5)
    compiled = fastad.compile(lambda x: loss(x, x * 0.5))
    mean = compiled(x)
    loss.reduction = "sum"
    assert compiled(x).item() == pytest.approx(4 * mean.item())


def test_a_subclass_of_a_layer_shows_its_own_parameters():
    class Scaled(nn.Dropout):
        mask: fastad.Tensor

        def __init__(self, scale):
            super().__init__(p=0.25)

    assert list(inspect.signature(Scaled).parameters) == ["scale"]
    assert repr(Scaled(2)) == "Scaled(p=0.25, inplace=False)"


@pytest.mark.parametrize("need_weights", [False, True])
def test_a_query_with_no_key_leaves_attention_finite(need_weights):
    layer, x = fastad.nn.MultiheadAttention(4, 2, batch_first=True), fastad.randn(2, 3, 4)
    padding = fastad.tensor([[False] * 3, [True] * 3])
    both = layer(x, x, x, key_padding_mask=padding, need_weights=need_weights)[0]
    alone = layer(x[:1], x[:1], x[:1])[0]
    slopes = [fastad.autograd.grad(y[0].sum(), layer.in_proj_weight)[0] for y in (both, alone)]
    fastad.testing.assert_close(*slopes)
    fastad.testing.assert_close(both[1], layer.out_proj.bias.expand(3, 4))
