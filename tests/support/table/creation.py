from table import each

ELSEWHERE = """
    Generator default_generator seed initial_seed get_rng_state set_rng_state Size finfo iinfo
    result_type promote_types can_cast get_default_dtype set_default_dtype get_default_device
    set_default_device bfloat16 complex64 complex128 channels_last log_normal_ exponential_ cauchy_
    geometric_ set_default_tensor_type share_memory_ is_shared alias_as_torch accelerator
    multiprocessing
"""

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
    "t.logspace(-1, 2, 4), t.logspace(0, 3, 1, base=2), t.linspace(0, 1, 0), t.scalar_tensor(2)",
    "t.FloatTensor([1, 2]), t.DoubleTensor(np.ones(2)), t.HalfTensor([[1]]), t.BoolTensor([0, 1])",
    "t.LongTensor([1.5]), t.IntTensor(), t.ShortTensor([1]), t.CharTensor([1]), t.ByteTensor([1])",
    "t.FloatTensor(2, 3).shape, t.Tensor(t.Size([2])).shape, x.new(2).zero_(), x.new([1, 0])",
    "x.type(t.DoubleTensor), x.type('torch.FloatTensor'), mask.type(x.type()), x.type(t.double)",
    "x.to(device=t.device('cpu'), non_blocking=True), x.element_size(), x.is_cuda, x.is_cpu",
    "x + 1, x.is_sparse, x.is_mps, t.get_device(x)",
    "x + 1, x.shape.numel(), t.Tensor(cube.shape[1:]).shape",
    "t.tensor([s.detach(), v.detach()[:1]]), t.tensor([[column.detach()[:1]]])",
    "t.real(x), x.real", "t.is_complex(x), t.ones_like(x, memory_format=t.preserve_format)",
    "x.T.clone(memory_format=t.contiguous_format).view(-1)",
    # Draws whose outcome is certain
    "t.normal(x, 0.0), t.normal(2, 0, (2,)), t.poisson(0 * x), t.bernoulli(x * 0 + mask)",
    "t.randperm(1), t.randperm(0), t.randint_like(x, 1, 2), t.multinomial(t.eye(3), 2, True)",
    "z = x.clone(); z[0].uniform_(2, 2), z[1, 0].normal_(1, 0), z[1, 1].bernoulli_(1); z",
    "x.clone().random_(1)",
    # nn.functional
    *each("relu leaky_relu sigmoid tanh softplus logsigmoid silu gelu", "F.{}(x)"),
    "F.leaky_relu(x, negative_slope=0.3)", "F.softplus(x, beta=2, threshold=1)",
    "F.gelu(x, approximate='tanh')", "F.linear(x, y)", "F.linear(cube, matrix, v)",
    "F.linear(x, v)",
]
# fmt: on
