# fmt: off
ROWS = [
    # Products
    "x @ matrix", "x @ v", "v @ matrix", "v @ v", "cube @ matrix.T", "x @ cube", "v @ cube",
    "t.matmul(cube[:, None], cube.mT)", "(empty * 1) @ (matrix * 1)",
    "(empty.T * 1) @ (empty * 1)", "x @ array",
    "t.ger(v, x[1]), v.ger(v)",
    "array @ matrix", "t.mm(x, matrix)", "t.mv(x, v)", "t.dot(v, x[0])", "t.outer(v, x[1])",
    "t.bmm(cube, cube.mT)", "z = x.clone(); z @= matrix; z",
    "t.vdot(v, x[0]), t.inner(x, y), x.inner(s)", "t.kron(x, v), column.kron(cube)",
    "t.cross(x, y), x.T.cross(y.T), t.linalg.cross(x, v[None]), t.linalg.vecdot(x, y, dim=0)",
    "t.linalg.matmul(x, v), t.linalg.multi_dot([v, matrix, matrix.T, x.T])",
    # Products with an addend
    "t.addmm(column, x, matrix), s.addmm(x, matrix, beta=2, alpha=3)",
    "t.addmv(s, x, v, alpha=2), t.addr(v, x[:, 0], y[0], beta=3)",
    "t.baddbmm(v, cube, cube.mT, alpha=2), t.addbmm(v, cube, cube.mT, beta=0)",
    "z = x.clone(); z.addmm_(y, matrix[:, 1:], beta=2).addr_(column[:, 0], v); z",
    "z = x.clone(); z[0].addmv_(matrix, cube[0, 0]); z.addbmm_(y[None], cube[:1, :, 1:]); z",
    "z = cube.clone(); z.baddbmm_(cube[..., 1:], cube); z",
    # Contractions
    "t.einsum('ij,jk->ki', x, matrix)", "t.einsum('ij,Aj', [x, y])", "t.einsum('ij->', x)",
    "t.einsum('bii->ib', cube[..., 1:]), t.einsum('ii', matrix[:, 1:])",
    "t.einsum('...j,j...->...', cube.mT, matrix), t.einsum('i...->i', cube)",
    "t.einsum('ij,ij->i', x, column), t.einsum('i,,j->ji', v, s, x[0])",
    "t.einsum('ab,cd,b,ecd,ea->e', small, matrix, v, cube, small[:, 1:])",
    "t.einsum(x, [0, 1], cube, [..., 1, 2], [2, ..., 0])",
    "t.einsum('ij,ik', empty * 1, empty * 1)",
    "t.tensordot(cube, matrix), t.tensordot(x, v, 0)",
    "t.tensordot(cube, x, ([1, 0], [1, 0])), t.tensordot(x, column, ([1], [1]))",
]
# fmt: on
