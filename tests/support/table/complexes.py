from table import each

ELSEWHERE = "fft"

# These run on real inputs with the other rows. `test_complex_table` runs every row on complex ones.
# fmt: off
ROWS = [
    "t.real(x), x.real, t.conj(x), t.conj_physical(x), t.resolve_conj(x), t.isreal(x)",
    "t.angle(x), t.sgn(x), x.clone().sgn_(), x.clone().conj_physical_()",
    "x.mH, x.H, t.adjoint(cube)",
    "z = t.complex(x.real.double(), v.real.double()); t.imag(z), z.imag, t.view_as_real(z)",
    "t.polar(positive.real.double(), x.real.double()).imag",
    "t.view_as_complex(cube.real.double()[..., :2].contiguous()).abs()",
    *each("cfloat cdouble", "x.detach().{}().real"),
]
# fmt: on
