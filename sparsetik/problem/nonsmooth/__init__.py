"""Bounds, and penalties that are not sums of squares.

`solve.solve_nonsmooth` is the way in. It gets λ from `rules`, and hands it to a `column.ColumnSolver` for each
right-hand side. That keeps an `objective.Objective` in `units` of order 1, made of `proximal` terms, and has one of
the `methods` minimise it. Powers below 1 (`reweighting`) and ties at λ = 0 (`minimum_norm`) take several such solves.
"""
