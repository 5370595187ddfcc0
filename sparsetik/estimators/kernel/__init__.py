"""The kernels and solvers behind `KernelRidge`."""
