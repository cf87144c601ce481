"""Each op in terms of PyTorch's functions, one module per family."""
