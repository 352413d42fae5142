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
]
# fmt: on
