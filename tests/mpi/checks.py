"""What the modules of checks share. Every rank runs them; test_ranks.py launches them."""

import sys
from itertools import pairwise

import numpy as np
from mpi4py import MPI

from sparsetik import gallery
from tests.reference import noisy

comm = MPI.COMM_WORLD
LAST = comm.rank == comm.size - 1


def mine(rows):
    """This rank's rows in an uneven split, in which rank 1 of three or more has none."""
    shares = np.cumsum([0, *(0 if rank == 1 and comm.size > 2 else rank + 1 for rank in range(comm.size))])
    return slice(*list(pairwise(rows * shares // shares[-1]))[comm.rank])


def joined(part):
    return np.concatenate(comm.allgather(np.ravel(part)))


def small_scan(rng, slices=7):
    example = gallery.tomography(24)
    beam = example.A.replace(shape=(slices, 24, 24))
    volume = example.x.reshape(24, 24) * np.linspace(1, 2, slices)[:, None, None]
    return beam, noisy(beam @ volume.ravel(), 0.02, rng).reshape(beam.range_shape)


def run(names):
    """Run a module's checks, or those whose names hold the first argument."""
    for name, check in list(names.items()):
        if name.startswith("check_") and "".join(sys.argv[1:]) in name:
            check(np.random.default_rng(0))
            if comm.rank == 0:
                print(name, flush=True)
    if comm.rank == 0:
        print("all checks passed")
