# fmt: off
ROWS = [
    # Products
    "x @ matrix", "x @ v", "v @ matrix", "v @ v", "cube @ matrix.T", "x @ cube", "v @ cube",
    "t.matmul(cube[:, None], cube.mT)", "(empty * 1) @ (matrix * 1)",
    "(empty.T * 1) @ (empty * 1)", "x @ array",
    "array @ matrix", "t.mm(x, matrix)", "t.mv(x, v)", "t.dot(v, x[0])", "t.outer(v, x[1])",
    "t.bmm(cube, cube.mT)", "z = x.clone(); z @= matrix; z",
]
# fmt: on
