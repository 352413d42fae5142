from table import each, numbers, positions, written

INPUTS = {
    "signal": numbers((2, 4, 7)),
    "images": numbers((2, 4, 5, 6)),
    "filters": numbers((4, 2, 3, 2), -0.5, 0.5),
    "per_channel": numbers((4,), 0.5, 2.0),
    "offsets": numbers((4,)),
    "chances": numbers((2, 3), 0.05, 0.95),
    "labels": positions((2,), 0, 3),
    "label_map": positions((2, 4), 0, 3),
}

ELSEWHERE = "dropout dropout1d dropout2d gumbel_softmax"

# fmt: off
ROWS = [
    "t.selu(x), t.layer_norm(x, (3,)), t.cosine_similarity(x, y)",
    "t.conv1d(x, cube.mT[:, :2, :2]), t.max_pool2d(t.conv2d(cube, cube[None, :, :2, :2]), 2)",
    "F.elu(x), F.elu(x, 0.5), F.selu(x), F.celu(x, 2.0), F.mish(x), F.softmin(x, 1)",
    "F.hardtanh(x, -1, 2), F.relu6(3 * x), F.threshold(x, 1, 5)",
    "F.hardsigmoid(2 * x), F.hardswish(2 * x), F.hardshrink(x, 1.0), F.softshrink(x, 1.0)",
    "F.softsign(x), F.tanhshrink(x)",
    "F.glu(cube), F.glu(cube, 0), F.prelu(cube, v), F.prelu(x, s)",
    *written("F.hardtanh_(z, -2, 2); F.threshold_(z, -1, 4)", "F.relu_(z[0])"),
    "a, b, c, d = x + 0, x + 1, x - 1, -x; "
    "F.elu_(a, 0.5), F.leaky_relu_(b[1], 0.3), F.selu_(c), F.celu_(d), a, b, c, d",

    "F.mse_loss(x, y), F.l1_loss(x, y, reduction='sum'), F.mse_loss(x, y, reduction='none')",
    "F.mse_loss(x, y / 2, weight=positive), F.l1_loss(x / 2, y, weight=positive)",
    "F.smooth_l1_loss(x, y, beta=2.0), F.smooth_l1_loss(x, y, beta=0.0)",
    "F.huber_loss(x, y, delta=2.0), F.huber_loss(x, y, weight=positive)",
    # Away from 0 and 1, where torch's second derivative shows the 1e-12 in its denominators.
    "F.binary_cross_entropy(0.4 + chances / 5, small.abs().detach(), v.detach() / 3)",
    "F.binary_cross_entropy_with_logits(x, chances, reduction='none')",
    "F.binary_cross_entropy_with_logits(x, chances, column.detach(), pos_weight=array)",
    "F.kl_div(x, chances, reduction='batchmean'), F.kl_div(x, small, None, None, 'none', True)",
    "F.poisson_nll_loss(small / 2, positive, full=True)",
    "F.poisson_nll_loss(positive / 2, chances, False)",
    "F.gaussian_nll_loss(x, y, positive, True), F.gaussian_nll_loss(x, y, positive[:, 0])",
    "F.cross_entropy(x, labels), F.cross_entropy(v, labels[0]), F.nll_loss(x, labels, array)",
    "F.cross_entropy(cube, label_map, array, ignore_index=1, label_smoothing=0.2)",
    "F.cross_entropy(x, chances, array, label_smoothing=0.1), F.cross_entropy(v, chances[0])",
    "F.nll_loss(cube, label_map, ignore_index=2, reduction='none')",
    "F.cross_entropy(t.cat([x] * 50, 1), 40 * labels, ignore_index=40, reduction='sum')",

    "F.embedding(picks, matrix), F.embedding(picks, matrix, -1), F.one_hot(picks, 4)",
    "F.embedding(labels, matrix, scale_grad_by_freq=True)",
    "z = matrix.clone(); F.embedding(picks, z, max_norm=3.0), z",
    "F.pad(x, (1, 2)), F.pad(x, (-1, 2, 1, 0), value=3), F.pad(x, (0, -1))",
    *each("reflect replicate circular", "F.pad(cube, (3, -1, 1, 2), '{}')"),

    "F.conv1d(signal, filters[..., 0], offsets, 2, 1, groups=2)",
    "F.conv2d(images[:, :2], filters, offsets, padding=(1, 2), dilation=(2, 1))",
    "F.conv2d(images[0], filters, stride=(1, 3), groups=2)",
    "F.conv2d(images, filters[:, :1, :, :1], offsets, padding='same', groups=4)",
    "F.conv3d(images[None], filters[None, :2, :, :2])",
    "F.conv_transpose1d(signal, filters[..., 0], offsets, 3, 1, 2, groups=2)",
    "F.conv_transpose2d(images[:1, :, :2, :3], filters, stride=2, padding=1, dilation=(1, 2))",
    "F.unfold(images[:1, :2], (2, 3), padding=1, stride=2)",
    "F.max_pool2d(images, 2), F.max_pool1d(signal, 3, 2, 1, ceil_mode=True)",
    "n = np.int64(2); F.max_pool2d(images, n, n), cube.amax(n), cube.amin(n), cube.any(n)",
    "F.cross_entropy(x.float(), chances.double()).dtype == t.float64",
    "F.max_pool2d(images, (3, 2), 2, 1, (1, 2), return_indices=True)",
    "F.avg_pool2d(images, 2), F.avg_pool1d(signal, 3, 2, 1, True, False)",
    "F.avg_pool2d(images, (5, 6), 2, 1, divisor_override=7)",
    "F.adaptive_avg_pool2d(images, 1), F.adaptive_avg_pool1d(signal, 3)",
    "F.adaptive_max_pool2d(images, (None, 3)), F.adaptive_max_pool1d(signal, 3, True)",
    "F.interpolate(images, scale_factor=2), F.interpolate(signal, None, 1.7)",
    "F.interpolate(images / 1, (7, 4), mode='bilinear'), F.interpolate(signal, 3)",
    "z = cube / 1; F.interpolate(z, None, .6, 'linear'), F.interpolate(z, 9, None, 'linear', True)",

    "F.layer_norm(cube, (4,), per_channel, offsets), F.layer_norm(cube, (3, 4))",
    "F.rms_norm(cube, (4,), per_channel, 1e-3), F.group_norm(signal, 2, per_channel, offsets)",
    "a, b = offsets.detach() + 0, per_channel.detach() + 0; "
    "F.batch_norm(signal, a, b, per_channel, offsets, True, 0.25), a, b",
    "F.batch_norm(matrix, offsets.detach(), per_channel.detach(), per_channel)",
    "F.normalize(x), F.normalize(x, 1, 0), F.cosine_similarity(x, y), F.pairwise_distance(x, y)",
    "F.scaled_dot_product_attention(cube, matrix[None], cube / 4, is_causal=True)",
    "F.scaled_dot_product_attention(x, y, small, mask[:, :2], scale=0.3)",
    "F.scaled_dot_product_attention(images, images[:, :2] / 4, images[:, 2:], enable_gqa=True)",
    "F.bilinear(small, matrix[:2] / 4, cube, x[:, 0])",
    "F.instance_norm(signal, weight=per_channel, bias=offsets)",
    "m, w = offsets.detach() * 1, per_channel.detach() * 1; F.instance_norm(images, m, w), m, w",
    "F.embedding_bag(label_map, matrix, mode='max'), F.embedding_bag(picks, matrix, padding_idx=1)",
    "starts = t.tensor([0, 1, 1]); "
    "F.embedding_bag(label_map[0], matrix, starts, mode='sum', per_sample_weights=offsets)",
]
# fmt: on
