"""What the table cannot show of `nn.functional`: kinks, extremes, ties, draws and bad input."""

import math
from functools import partial

import numpy as np
import pytest
import scipy.special
import scipy.stats
import torch
from operations import assert_same, function_of, inputs_of, leaves

import fastad
from fastad.nn import functional as F

INF, NAN = math.inf, math.nan


def with_gradient(library, source):
    function = eval(f"lambda x: {source}", {"t": library, "F": library.nn.functional})

    def run(x):
        x = x.detach().requires_grad_()
        y, *others = leaves(function(x))
        weights = library.arange(1, y.numel() + 1, dtype=y.dtype).reshape(y.shape)
        return y.detach(), *others, *library.autograd.grad(y, x, weights)

    return run


def assert_gives(source, values, expected):
    """Eagerly, and from a tape that was recorded on the same values."""
    function, x = with_gradient(fastad, source), fastad.tensor(values)
    compiled = fastad.compile(function, strict=True)
    for result in function(x), compiled(x), compiled(x):
        assert_same(result, expected)
    assert compiled.recordings == 1


def assert_like_torch(source, values):
    values = np.array(values, np.float64)
    assert_gives(source, values, with_gradient(torch, source)(torch.tensor(values)))


@pytest.mark.parametrize(
    "name",
    """elu selu celu mish silu gelu softplus logsigmoid hardtanh relu6 hardshrink softshrink
    softsign leaky_relu""".split(),  # noqa: SIM905
)
def test_activations_at_kinks_and_extremes(name):
    assert_like_torch(f"F.{name}(x)", [-900, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 900])


@pytest.mark.parametrize("name", ["elu", "selu", "celu", "mish"])
def test_second_derivatives_vanish_far_from_zero(name):
    slope = fastad.grad(lambda x: getattr(F, name)(x).sum())
    curvature = fastad.grad(lambda x: slope(x).sum())(np.array([-900.0, 900.0]))
    np.testing.assert_array_equal(curvature, 0)


TIED = [[[1, 1, -INF, -INF, 2], [1, 1, -INF, -INF, NAN], [0, 3, NAN, 5, NAN], [3, 3, NAN, 5, 1]]]


@pytest.mark.parametrize(
    ("source", "values"),
    [
        ("F.max_pool2d(x, 2)", TIED),
        ("F.max_pool2d(x, (2, 3), 1, 1)", TIED),
        ("F.max_pool2d(x, 2, ceil_mode=True)", TIED),
        ("F.max_pool2d(x, 2, 1, 1, return_indices=True)", TIED),
        ("F.adaptive_max_pool2d(x, (3, 2), True)", TIED),
        ("F.adaptive_avg_pool1d(x, 3)", [[1, 2, 3, 4, INF]]),
        ("F.conv1d(x, t.ones(1, 1, 2, dtype=x.dtype), stride=3)", [[1, 2, NAN, 4, 5, INF]]),
        ("F.conv2d(t.ones(0, 1, 3, 3, dtype=x.dtype), x)", np.ones((2, 1, 2, 2))),
        ("F.conv2d(x, t.ones(2, 1, 2, 2, dtype=x.dtype))", np.ones((0, 1, 3, 3))),
        ("F.cross_entropy(x, t.tensor([1, -100]))", [[-INF, 3, 3], [1, 2, 3]]),
        ("F.cross_entropy(x, t.tensor([0, 1]), reduction='none')", [[-INF, 3], [1e4, -1e4]]),
        ("F.cross_entropy(x, t.tensor([-100]))", [[1, 2]]),
        ("F.nll_loss(x, t.tensor([1, 0]), ignore_index=0)", [[NAN, 2], [-INF, 1]]),
        ("F.binary_cross_entropy(x, x.new_tensor([0, 1, 0, 1, 1]))", [0, 0, 1, 1, 1e-20]),
        ("F.binary_cross_entropy_with_logits(x, x.new_tensor([1, 0, 0.25]))", [-900, 900, 0]),
        ("F.kl_div(x, x.new_tensor([0, 1]), reduction='none')", [-3, -1]),
        ("F.smooth_l1_loss(x, x.new_zeros(3), reduction='none')", [-1, 0, 1e200]),
        ("F.l1_loss(x, x.new_zeros(2))", [0, 1]),
        ("F.normalize(x)", [[0, 0], [3, 4]]),
        ("F.cosine_similarity(x, x.new_ones(2))", [[0, 0], [1e-10, 2e-10], [3, 4]]),
        ("F.layer_norm(x, (3,))", [[5, 5, 5]]),
        ("F.scaled_dot_product_attention(x, x, x, t.tensor([[0, 0], [1, 0]]) > 0)", np.eye(2)),
        ("F.embedding(t.tensor([1, 1, 0]), x, 0, scale_grad_by_freq=True)", [[1, 2], [INF, 4]]),
    ],
)
def test_awkward_values(source, values):
    assert_like_torch(source, values)


@pytest.mark.parametrize(
    ("source", "values", "value", "gradient"),
    [
        ("F.cross_entropy(x, x.new_tensor([0, 1, 0]))", [-INF, 3, 3], math.log(2), [0, -0.5, 0.5]),
        ("F.cross_entropy(x, t.tensor([-100]), reduction='sum')", [[-INF, -INF]], 0, [[0, 0]]),
        ("F.kl_div(x, x.new_tensor([0, 1]), reduction='sum')", [-INF, -2], 2, [0, -1]),
        ("F.binary_cross_entropy_with_logits(x, x.new_tensor([1, 0]))", [INF, -INF], 0, [0, 0]),
    ],
)
def test_an_impossible_outcome_costs_nothing(source, values, value, gradient):
    expected = [np.array(each, np.float64) for each in (value, gradient)]
    assert_gives(source, np.array(values), expected)


def test_a_small_logistic_loss_keeps_its_digits():
    x = np.array([-50.0, 50.0])
    losses = F.binary_cross_entropy_with_logits(x, np.array([0.0, 1.0]), reduction="none")
    np.testing.assert_allclose(losses.numpy(), math.exp(-50), rtol=1e-14)


@pytest.mark.parametrize(
    "source",
    [
        "F.layer_norm(x, (2, 50))",
        "F.batch_norm(x, None, None, training=True)",
        "F.group_norm(x, 2)",
    ],
)
def test_float32_norms_ignore_a_large_offset(source):
    values = np.random.default_rng(0).integers(-8, 9, (3, 2, 50)).astype(np.float64)
    value, gradient = with_gradient(torch, source)(torch.tensor(values))
    ours = with_gradient(fastad, source)(fastad.tensor((values + 1e7).astype(np.float32)))
    assert_same(ours[0], value.float())
    np.testing.assert_allclose(ours[1].numpy(), gradient.numpy(), atol=1e-4)


def test_results_of_layers_can_be_viewed_and_written():
    x = fastad.ones(2, 4, 6, 6, requires_grad=True)
    for layer in (
        lambda: F.conv2d(x, fastad.ones(3, 4, 3, 3)),
        lambda: F.conv2d(x, fastad.ones(4, 1, 3, 3), groups=4),
        lambda: F.max_pool2d(x, 1),
        lambda: F.pad(x, (0, -1)),
    ):
        F.relu(layer().view(2, -1), inplace=True).neg_().sum().backward()
        assert (x == 1).all()


@pytest.mark.parametrize(
    "row",
    [
        "F.elu(x, s), F.celu(x, s), F.hardtanh(x, -s, s), F.softshrink(x, s), F.threshold(x, s, s)",
        "F.huber_loss(x, -x, delta=s), F.smooth_l1_loss(x, -x, beta=s), F.pad(x, (1, 1), value=s)",
        "F.cross_entropy(x, t.tensor([0, 2]), label_smoothing=s), F.layer_norm(x, (3,), eps=s)",
        "a, b = x[0] + 0, x[1] + 0; F.batch_norm(x, a, b, None, None, True, s, s), a, b",
        "F.scaled_dot_product_attention(x, x, x, scale=s), F.normalize(x, eps=s)",
    ],
)
def test_float_arguments_are_live(row):
    compiled = fastad.compile(function_of(row, fastad), strict=True)
    for number in (0.5, 0.25):
        ours, theirs = (inputs_of(row, library, "float32")[0] for library in (fastad, torch))
        assert_same(compiled(ours, number), function_of(row, torch)(theirs, number))
    assert compiled.recordings == 1


@pytest.mark.parametrize(
    ("dropout", "shape", "shared"),
    [(F.dropout, (4000,), ()), (F.dropout1d, (4000, 3), 1), (F.dropout2d, (50, 80, 2, 2), (2, 3))],
)
def test_dropout(dropout, shape, shared):
    fastad.manual_seed(0)
    x = fastad.ones(shape, requires_grad=True)
    y = dropout(x, 0.75)
    y.sum().backward()
    values = y.detach().numpy()
    assert set(values.flat) == {0, 4} and (values.min(shared) == values.max(shared)).all()
    assert scipy.stats.binomtest(np.count_nonzero(values.min(shared)), 4000, 0.25).pvalue > 0.01
    assert_same(x.grad, values)
    assert dropout(x, training=False) is x and not dropout(x, 1.0).any()


def test_replayed_dropout_draws_what_eager_does():
    def attend(x, p):
        return F.scaled_dot_product_attention(x, x, F.dropout(x, p), dropout_p=p)

    x, compiled, runs = fastad.ones(8, 8), fastad.compile(attend, strict=True), []
    for function in attend, compiled:
        fastad.manual_seed(0)
        runs.append([function(x, p) for p in (0.5, 0.5, 0.25)])
    assert_same(*runs)
    assert (runs[1][0] != runs[1][1]).any() and compiled.recordings == 1


def test_gumbel_softmax_samples_the_softmax():
    fastad.manual_seed(0)
    logits = fastad.tensor([0.0, 1.0, -1.0], dtype=fastad.float64, requires_grad=True)
    draws = F.gumbel_softmax(logits.expand(4000, 3), 0.5, hard=True)
    assert set(draws.detach().numpy().flat) == {0, 1}
    expected = 4000 * scipy.special.softmax([0, 1, -1])
    assert scipy.stats.chisquare(draws.detach().numpy().sum(0), expected).pvalue > 0.01
    draws[:, 0].sum().backward()
    assert logits.grad[0] > 0 > logits.grad[1]


@pytest.mark.parametrize(
    "row",
    [
        "F.softmax(cube), F.log_softmax(x), F.softmin(v)",
        "F.mse_loss(x, v)",
        "F.l1_loss(x, y, False), F.cross_entropy(x, labels, reduce=False)",
        "F.kl_div(x, chances, True)",
    ],
)
def test_torchs_warnings(row):
    results = []
    for library in fastad, torch:
        with pytest.warns(UserWarning):
            results.append(function_of(row, library)(*inputs_of(row, library)))
    assert_same(*results)


@pytest.mark.parametrize(
    "row",
    [
        *("F.hardtanh(x, 1, 0)", "F.celu(x, 0)", "F.softshrink(x, -1)", "F.glu(x)"),
        *("F.prelu(x, offsets)", "F.dropout(x, 1.5)", "F.dropout1d(v)", "F.elu(x.long())"),
        *("F.mse_loss(x, y, reduction='all')", "F.huber_loss(x, y, delta=0)"),
        *("F.binary_cross_entropy(x, chances)", "F.binary_cross_entropy_with_logits(x, v)"),
        *("F.gaussian_nll_loss(x, y, -positive)", "F.smooth_l1_loss(x, y, beta=-1)"),
        *("F.cross_entropy(x, labels + 3)", "F.nll_loss(x, labels - 3)", "F.nll_loss(x, i)"),
        *("F.cross_entropy(x, labels.int())", "F.cross_entropy(x, y.long())"),
        *("F.cross_entropy(x, labels, offsets)", "F.cross_entropy(x, labels, label_smoothing=2)"),
        *("F.cross_entropy(cube, picks)", "F.one_hot(picks + 1, 1)", "F.one_hot(picks - 3)"),
        *("F.embedding(picks - 3, matrix)", "F.embedding(x, y)", "F.embedding(picks, matrix, 3)"),
        *("F.pad(x, (1,))", "F.pad(x, (-2, -2))", "F.pad(x, (3, 0), 'reflect')"),
        *("F.pad(x, (4, 0), 'circular')", "F.pad(v, (1, 1), 'replicate')", "F.pad(x, (1, 1), 'a')"),
        *("F.conv2d(images, filters)", "F.conv2d(images, filters, v, groups=2)"),
        *("F.conv2d(images, filters, groups=3)", "F.conv2d(images, filters.float(), groups=2)"),
        *("F.conv2d(images, filters, None, 0, 0, 1, 2)", "F.conv2d(x, filters)"),
        *("F.conv2d(images, filters, None, 1, 0, 3, 2)", "F.conv2d(images, filters, None, 1, -1)"),
        *("F.conv2d(images, filters, None, 2, 'same', 1, 2)", "F.max_pool2d(images, 7)"),
        *("F.max_pool2d(images, 2, padding=2)", "F.avg_pool2d(images, 2, divisor_override=0)"),
        *("F.conv_transpose2d(images, filters, output_padding=1)", "F.layer_norm(x, (2,))"),
        *("F.group_norm(x, 2)", "F.batch_norm(x[:1], None, None, training=True)"),
        *("F.batch_norm(x, None, None)", "F.batch_norm(x, offsets, offsets)"),
        "F.scaled_dot_product_attention(x, y, y.float())",
    ],
)
def test_bad_input_raises_torchs_error(row):
    with pytest.raises(Exception) as theirs:
        function_of(row, torch)(*inputs_of(row, torch))
    with pytest.raises(theirs.type, match=rf"^{row[2 : row.index('(')]}: "):
        function_of(row, fastad)(*inputs_of(row, fastad))


def test_a_bad_label_fails_a_replay():
    compiled, x = fastad.compile(F.cross_entropy, strict=True), fastad.zeros(2, 3)
    assert compiled(x, fastad.tensor([0, 2])).item() == pytest.approx(math.log(3))
    with pytest.raises(IndexError, match="target 4294967296 is out of bounds"):
        compiled(x, fastad.tensor([0, 2**32]))
    assert compiled.recordings == 1


def small_network(library, x, w):
    f = library.nn.functional
    y = f.batch_norm(f.conv2d(x, w, padding=1), None, None, training=True)
    y = f.conv2d(f.max_pool2d(y.relu(), 2), w.transpose(0, 1), stride=(1, 2), padding=1)
    return f.avg_pool2d(y.tanh(), 2, 1).flatten(1).square().sum()


def test_a_large_network_replays_alike_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((9, 5, 14, 16)), rng.standard_normal((24, 5, 3, 3)) / 16
    expected = torch.func.grad(partial(small_network, torch), (0, 1))(*map(torch.tensor, (x, w)))
    compiled = fastad.compile(fastad.grad(partial(small_network, fastad), (0, 1)), strict=True)
    compiled(x, w)
    before, results = fastad.get_num_threads(), []
    try:
        for count in 1, 3:
            fastad.set_num_threads(count)
            results.append(compiled(x, w))
    finally:
        fastad.set_num_threads(before)
    assert_same(results[0], expected)
    np.testing.assert_equal(*results)
    assert compiled.recordings == 1


def test_per_sample_gradients_of_a_network():
    def per_sample(library):
        return library.vmap(library.func.grad(partial(small_network, library), 1), (0, None))

    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((3, 1, 2, 6, 8)), rng.standard_normal((4, 2, 3, 3)) / 4
    expected = per_sample(torch)(torch.tensor(x), torch.tensor(w))
    compiled = fastad.compile(per_sample(fastad), strict=True)
    for _ in range(2):
        assert_same(compiled(fastad.tensor(x), fastad.tensor(w)), expected)
    assert compiled.recordings == 1
