from table import each

# fmt: off
ROWS = [
    # Reductions
    *each("sum mean prod amax amin var std any all", "t.{}(x)", "cube.{}(1, keepdim=True)"),
    *each("sum mean amax var logsumexp any", "t.{}(cube, (0, -1))", "s.{}(0)"),
    *each("sum prod any all logsumexp", "empty.{}(0)"),
    *each("max min argmax argmin", "t.{}(x)", "cube.{}(1)", "x.round().{}(-1, keepdim=True)"),
    *each("sum mean prod", "x.{}(dtype=t.float64)"),
    *each("softmax log_softmax", "t.{}(x, 0)", "F.{}(cube, dim=-1)", "x.{}(1, dtype=t.float64)"),
    "x.sum(axis=1, keepdims=True)", "x.var(1, unbiased=False)", "x.std(0, correction=0.5)",
    "x.max(dim=t.tensor(1)).values", "x.min(other=y)", "x.min(dim=0).indices",
    "t.var_mean(x, 1)", "t.std_mean(cube, (0, 2), keepdim=True)", "t.aminmax(x, dim=1)",
    *each("nansum nanmean", "t.{}(x.masked_fill(mask, t.nan), 1)"), "t.count_nonzero(x * mask, 0)",
    "t.prod(small.repeat(1, 4), 1)",
    "t.unique(keep * 2, return_inverse=True, return_counts=True), empty.detach().unique()",
    "t.bincount(picks[0], minlength=3), (keep * 2).bincount(v.detach())",
    # Scans
    *each("cumsum cumprod", "t.{}(cube, 1)", "s.{}(0)", "empty.{}(0)", "x.clone().{}_(-1)"),
    "x.cumsum(1, dtype=t.float64)", "(small * mask).cumprod(1)", "column.cumprod(1)",
    *each("cummax cummin", "t.{}(cube.round(), 2)"), "t.logcumsumexp(cube, 1)",
    "t.diff(cube, 2)", "x.diff(dim=1, prepend=column, append=y)",
    # Ordering
    "t.sort(cube.round(), dim=1, descending=True, stable=True)", "s.sort()", "empty.sort(0)",
    "t.argsort(x.round(), stable=True)", "t.topk(cube, 2).values", "t.kthvalue(cube, 2, 1).values",
    "x.topk(1, 0, largest=False).values", "t.median(cube.round())", "cube.median(2, True).values",
    "t.quantile(cube, 0.3, 1)", "x.quantile(t.tensor([0, 0.55, 1], dtype=x.dtype), keepdim=True)",
    "cube.quantile(0.5, -1, interpolation='nearest')",
    "t.searchsorted(x.sort().values, y, side='right')", "t.searchsorted(v, s, sorter=v.argsort())",
    "t.bucketize(x.round(), v.round().sort().values, out_int32=True)",
    "t.msort(x), t.mode(cube.round() % 2, 1).values", "t.nanmedian(x.masked_fill(mask, t.nan))",
    "cube.nanmedian(2).values", "t.nanquantile(t.cat([x.masked_fill(mask, t.nan), y], 1), 0.3, 1)",
    # Sampled values
    "cube.sum_to_size(3, 1)", "t.cov(matrix / 2), t.corrcoef(matrix)",
    "x.cov(correction=0, fweights=keep + 1, aweights=positive[0])",
    "t.trapezoid(positive, v.abs().cumsum(0)), t.trapz(positive, dx=0.5, dim=0)",
    "t.cumulative_trapezoid(x * 1.0, y, dim=0)",
    "t.gradient(matrix, spacing=2.0)",
    "t.gradient(x, spacing=[positive[0].cumsum(0)], dim=[1], edge_order=2)",
]
# fmt: on
