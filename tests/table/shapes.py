from table import each, written

# fmt: off
ROWS = [
    # Views and joins
    "t.reshape(cube, (4, -1))", "x.T.reshape(6)", "cube.view(-1, 2)", "t.flatten(cube, 1)",
    "s.flatten()", "t.squeeze(column)", "column.squeeze(0)", "t.unsqueeze(x, -1)", "t.t(x)",
    "t.permute(cube, (2, 0, 1))", "t.transpose(cube, 0, -1)", "column.expand(4, -1, 3)",
    "t.broadcast_to(v, (2, 3))", "s.expand_as(x)", "x.view_as(y.T)", "x.T.reshape_as(y)",
    "x.T.contiguous()", "t.clone(x.T)", "t.detach(x) * x", "t.flip(cube, (0, 2))",
    "t.select(cube, 1, -1)", "t.narrow(cube, 2, 1, 2)", "t.unbind(x, 1)", "tuple(x)",
    "t.split(cube, 3, -1)", "x.split([1, 2], 1)", "t.chunk(matrix, 2)",
    "t.cat([x, y, empty])", "t.concat((x, column), 1)", "t.concatenate([v, v], axis=0)",
    "t.cat([x, mask])", "t.stack([x, y, x], -1)", "t.stack([s, v[0]])",
    "t.movedim(cube, (0, 1), (-1, 0)), t.moveaxis(cube, 0, 2)", "t.unflatten(cube, -1, (-1, 2))",
    "t.swapaxes(cube, 0, 2), t.swapdims(cube, 1, 0), x.H, cube.mH, t.ravel(x.T)",
    "x.T.stride(), cube[:, ::2].stride(1), x.ndimension(), x.nelement()",
    "t.broadcast_tensors(v, column), t.broadcast_shapes(x.shape, (4, 1, 1), 3)",
    "t.atleast_1d(s), t.atleast_2d(s, v), t.atleast_3d([s, v, x, cube])",
    "t.hstack([s, v]), t.hstack([x, y]), t.vstack([v, x]), t.dstack([x, y])",
    "t.column_stack([v, matrix])", "t.tensor_split(matrix, 3, 1), v.tensor_split([2, 1, -1])",
    # Rearranging
    "t.fliplr(x), t.flipud(x), reversed(v)", "t.roll(x, 2)", "cube.roll((-1, 5), (1, 2))",
    "x.repeat(2, 1, 2)", "t.tile(x, (2,))", "t.repeat_interleave(x, 2, 0)",
    "v.repeat_interleave(keep * 2)", "cube.unfold(1, 2, 1)",
    "t.meshgrid(v, x[:, 0], s, indexing='xy')",
    # Diagonals
    "t.diagonal(cube, -1, 2, 1)", "cube[:, 1:, 1:].diagonal(1, 1, 2)", "x.diagonal(3)",
    "t.diag(v, -1), matrix.diag(1)", "t.diag_embed(x, 1, 2, 0)", "t.trace(matrix)",
    "t.tril(cube, -1), t.triu(x, 1)", "t.tril_indices(3, 4, 1), t.triu_indices(3, 2)",
    # Indexing
    *each("1 -1,2 :,1: ...,::2 None,0,:,None 1:1 5: 0,1,2 () ... True False", "cube[{}]"),
    *each("i k :,j i,j :,j,i i,:,i 0,:,i k,j i,None,1 ...,picks [1,0,1] []", "cube[{}]"),
    *each("mask :,keep mask,1: 0,keep mask,[0,1,3] [True,False] np.array([1,0])", "cube[{}]"),
    "x[mask]", "s[None]", "s[...]", "x[np.int64(1)]", "x[0][1] * x[0, 1] + x[:, 1:].sum()",
    "s.index_select(0, t.tensor([0]))", "t.gather(x, 1, picks)",
    "t.gather(matrix, 0, picks)", "t.index_select(cube, 1, picks[0])",
    "t.take(x, j)", "t.take_along_dim(x, picks[:1], 1)", "t.masked_select(x, keep)",
    "t.nonzero(mask), mask.nonzero(as_tuple=True), t.argwhere(keep)",
    "t.scatter(x, 1, distinct[None], y[1:, 1:])", "x.scatter(1, picks, 2)",
    "t.scatter_add(x, 1, picks, y[:, 1:])",
    "t.index_add(x, 1, picks[0], y[:, 1:], alpha=2)", "t.index_copy(v, 0, distinct, x[:, 0])",
    "t.index_fill(x, 1, distinct, s)", "t.index_put(x, (i, j), s, accumulate=True)",
    "x.index_put((mask,), v)", "t.masked_scatter(v, mask, y)",
    # Writes, and writes through views
    *written(
        "z[0] = v", "z[:, 1:] = column", "z[1, 2] = s", "z[..., ::2] = 1", "z[0] = y[None, 1]",
        "z[k] = v", "z[:, distinct] = y[:, :2]", "z[i] = 1", "z[[1, 0], distinct] = s",
        "z[mask] = 0", "z[mask] = s", "z[mask] = v", "z[:, keep] = column", "z[0] += v",
        "z[:, distinct] *= column", "z[mask] += v", "z[k] *= v", "z[k].mul_(v)", "z.copy_(v)",
        "z.fill_(-1)", "z.fill_(s)", "z[1].zero_()", "z.T[1:].mul_(column.T)", "z.add_(z)",
        "z.view(-1)[1::2].copy_(v)", "z[0] = z[1] + v", "z[None, :, 1].T.square_()",
        "z[0].mul_(v); z[:, 0].add_(s)", "F.relu(z, inplace=True)", "F.silu(z, inplace=True)",
        "F.leaky_relu(z, 0.2, inplace=True)", "z.diagonal().add_(s)",
        "z.T.diagonal(-1).mul_(v[1:])",
        "z[:, 1:].diagonal().copy_(v[1:])", "z.fill_diagonal_(2)", "z.tril_(1).triu_()",
        "z.scatter_(1, distinct[None], y[1:, 1:])", "z.scatter_add_(1, picks, y[:, 1:])",
        "z.index_add_(1, distinct, y[:, 1:])", "z.index_copy_(1, distinct, y[:, 1:])",
        "z.index_fill_(1, picks[0], 3)", "z.index_put_((k, distinct), v[1:])",
        "z.masked_scatter_(keep, y)",
    ),
    "z = x.clone(); row = z[0]; z.mul_(y); row", "z = t.zeros_like(x); z[1] = v * v; z",
]
# fmt: on
