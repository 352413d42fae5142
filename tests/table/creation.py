from table import each

# fmt: off
ROWS = [
    # Creation and conversion
    *each("zeros ones", "t.{}(2, 3)", "t.{}(size=[2], dtype=x.dtype)", "t.{}_like(x)",
          "x.new_{}(2)"),
    *each("empty rand randn", "t.{}(2, 3).shape", "t.{}_like(x.double()).fill_(1)"),
    "x.new_empty(2).zero_()", "t.randint(3, 4, (2,))", "t.full((2,), 1.5)", "t.full((), True)",
    "t.full((2,), s.detach())",
    "t.full_like(x, 1)", "x.new_full((2,), 1)", "x.new_tensor([0, 1])", "t.eye(2, 3)",
    "t.arange(4)", "t.arange(1, 0, -0.25)", "t.arange(end=3)", "t.linspace(-1, 2, 7)",
    "t.tensor([[1, 2.5]])", "t.tensor([True, 2])", "t.tensor(array)",
    "t.as_tensor(x, dtype=t.half)", "t.from_numpy(np.arange(3))", "t.Tensor([1, 2])",
    *each("double float half long int short char byte bool cpu", "positive.{}()"),
    "x.to(t.float32)", "x.to('cpu', t.float64, copy=True)", "mask.to(x)", "keep.type_as(x)",
    "t.numel(x), x.dim(), x.ndim, len(x), x.size(), x.size(-1), x.T.is_contiguous()",
    "t.is_tensor(x), t.is_tensor(1), t.is_floating_point(x), t.pi, t.e, t.inf, t.nan",
    # nn.functional
    *each("relu leaky_relu sigmoid tanh softplus logsigmoid silu gelu", "F.{}(x)"),
    "F.leaky_relu(x, negative_slope=0.3)", "F.softplus(x, beta=2, threshold=1)",
    "F.gelu(x, approximate='tanh')", "F.linear(x, y)", "F.linear(cube, matrix, v)",
    "F.linear(x, v)",
]
# fmt: on
