"""Checks the input, picks the method, runs the loop and returns the result."""
