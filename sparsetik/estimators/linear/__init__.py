"""The solvers behind `Ridge`."""
