"""Operators whose unknowns are split among MPI ranks. `sparsetik.distributed` is their public face."""
