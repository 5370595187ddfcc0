"""Linear operators: a forward map and its exact adjoint, each beside its kernels."""
