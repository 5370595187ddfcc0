"""Approximate inverses that shorten an iteration and leave its answer alone."""
