"""Choosing λ without a factorisation."""
