"""Bounds, and penalties that are not sums of squares."""
