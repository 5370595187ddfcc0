"""Thin front ends for particular kinds of data."""
