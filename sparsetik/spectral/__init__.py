"""Singular values: exact, projected and sampled."""
