"""Threads, compilation and the few vector operations that solvers use."""
