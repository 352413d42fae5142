import numpy as np


def conditioned(shape, definite=False):
    """Matrices whose singular values are well apart, and between 0.7 and 1.5."""

    def draw(rng, dtype):
        *batch, m, n = shape
        u, v = (np.linalg.qr(rng.normal(size=(*batch, k, min(m, n))))[0] for k in (m, n))
        values = np.linspace(0.7, 1.5, min(m, n))
        return (u * values @ (u if definite else v).mT).astype(dtype)

    return draw


INPUTS = {
    "regular": conditioned((3, 3)),
    "regulars": conditioned((2, 3, 3)),
    "definite": conditioned((3, 3), definite=True),
    "definites": conditioned((2, 3, 3), definite=True),
    "slim": conditioned((2, 4, 3)),
}

# fmt: off
ROWS = [
    # Norms
    "t.norm(x), x.norm(1, 0), cube.norm('fro', (0, 2), True), s.norm()",
    "t.linalg.vector_norm(x, 3, 1), t.linalg.vector_norm(positive, -1.5, keepdim=True)",
    "x.norm(float('inf')), x.norm(-float('inf'), 1), x.norm(0.5, dtype=t.float64)",
    "t.linalg.norm(cube), t.linalg.norm(x, 1), t.linalg.norm(x, 1, 1), t.linalg.norm(empty)",
    "t.linalg.matrix_norm(cube, -float('inf'), (2, 0), True), t.linalg.matrix_norm(cube)",
    "t.linalg.matrix_norm(slim, 2), t.linalg.norm(regular, -2), regular.norm('nuc')",
    "t.dist(x, v), x.dist(y, 1)",
    "t.cdist(small, regular, compute_mode='use_mm_for_euclid_dist')",
    "t.renorm(x, 2, 0, 2.5), (cube * 1).renorm_(1, -1, 8), F.pdist(matrix)",
    # Triangular systems
    "t.linalg.cholesky(definites), t.linalg.cholesky_ex(definite, upper=True)",
    "t.cholesky(definite, True)",
    "t.linalg.solve_triangular(definite, cube, upper=True)",
    "t.linalg.solve_triangular(regulars, x, upper=False, left=False, unitriangular=True)",
    "t.cholesky_solve(matrix / 4, definites.tril())", "t.cholesky_inverse(definite.triu(), True)",
    # General systems
    "t.linalg.solve(regular, v), t.linalg.solve(regulars, small)",
    "t.linalg.solve(regular, cube / 4)", "t.linalg.solve(regulars, small[None], left=False)",
    "t.linalg.inv(regulars), t.inverse(regular)",
    "t.det(regulars), t.linalg.det(regular[1:, 1:]), regular[2:, 2:].det(), regular[3:, 3:].det()",
    "t.slogdet(regulars), t.linalg.slogdet(regular), t.logdet(definites)",
    "t.matrix_power(regulars, 3), regular.matrix_power(0)", "t.linalg.matrix_power(regular, -2)",
    "t.linalg.diagonal(cube, offset=1)",
    # Decompositions, up to the signs of their vectors
    "w, q = t.linalg.eigh(definites, 'U'); w, q * q", "t.linalg.eigvalsh(definite)",
    "u, w, vh = t.linalg.svd(slim); u[..., :3] * u[..., :3], w, vh * vh",
    "u, w, vh = t.linalg.svd(slim.mT, False); u @ vh, t.linalg.svdvals(regular)",
    "t.linalg.qr(slim)", "t.linalg.qr(slim.mT, 'complete')",
    "t.linalg.pinv(slim), t.linalg.matrix_rank(slim, atol=1.0)",
    "t.linalg.lstsq(slim.mT, cube / 4, driver='gelsd')[::2]",
    "u, w, vt = t.svd(slim); u @ vt.mT, w, regular.svd(compute_uv=False).S",
    "t.qr(slim), t.pinverse(slim)", "t.triangular_solve(matrix / 4, definites, False, True)",
    "t.linalg.inv_ex(regulars), t.linalg.solve_ex(regular, v / 4)",
    "t.linalg.cond(slim), t.linalg.cond(regular.detach(), 'fro')",
    "t.matrix_exp(regulars.double() / 2), t.linalg.matrix_exp((regular - regular.T).double() * 4)",
    # LU factors
    "t.lu(regular)", "t.linalg.lu(slim)", "t.lu_unpack(*t.linalg.lu_factor(slim.mT))",
    "t.linalg.lu_solve(*t.linalg.lu_factor(regulars), small, left=False)",
    "t.lu_solve(cube / 4, *t.linalg.lu_factor(regular))",
]
# fmt: on
