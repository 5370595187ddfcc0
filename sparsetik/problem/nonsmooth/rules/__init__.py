"""The choice of λ: `default` for "auto", from `quadratic_guide` and `sparse`, and `path` for the named rules."""
