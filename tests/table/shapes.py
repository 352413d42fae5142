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
    # Indexing
    *each("1 -1,2 :,1: ...,::2 None,0,:,None 1:1 5: 0,1,2 () ... True False", "cube[{}]"),
    *each("i k :,j i,j :,j,i i,:,i 0,:,i k,j i,None,1 ...,picks [1,0,1] []", "cube[{}]"),
    *each("mask :,keep mask,1: 0,keep mask,[0,1,3] [True,False] np.array([1,0])", "cube[{}]"),
    "x[mask]", "s[None]", "s[...]", "x[np.int64(1)]", "x[0][1] * x[0, 1] + x[:, 1:].sum()",
    "s.index_select(0, t.tensor([0]))", "t.gather(x, 1, picks)",
    "t.gather(matrix, 0, picks)", "t.index_select(cube, 1, picks[0])",
    # Writes, and writes through views
    *written(
        "z[0] = v", "z[:, 1:] = column", "z[1, 2] = s", "z[..., ::2] = 1", "z[0] = y[None, 1]",
        "z[k] = v", "z[:, distinct] = y[:, :2]", "z[i] = 1", "z[[1, 0], distinct] = s",
        "z[mask] = 0", "z[mask] = s", "z[mask] = v", "z[:, keep] = column", "z[0] += v",
        "z[:, distinct] *= column", "z[mask] += v", "z[k] *= v", "z[k].mul_(v)", "z.copy_(v)",
        "z.fill_(-1)", "z.fill_(s)", "z[1].zero_()", "z.T[1:].mul_(column.T)", "z.add_(z)",
        "z.view(-1)[1::2].copy_(v)", "z[0] = z[1] + v", "z[None, :, 1].T.square_()",
        "z[0].mul_(v); z[:, 0].add_(s)", "F.relu(z, inplace=True)", "F.silu(z, inplace=True)",
        "F.leaky_relu(z, 0.2, inplace=True)",
    ),
    "z = x.clone(); row = z[0]; z.mul_(y); row", "z = t.zeros_like(x); z[1] = v * v; z",
]
# fmt: on
