"""How a program runs: the interpreter and its kernels. Never sees a Tensor."""
