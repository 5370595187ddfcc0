"""What the modules of checks share. Every rank runs them; test_ranks.py launches them."""

import sys
from itertools import pairwise

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
LAST = comm.rank == comm.size - 1


def mine(rows):
    """This rank's rows in an uneven split, in which rank 1 of three or more has none."""
    shares = np.cumsum([0, *(0 if rank == 1 and comm.size > 2 else rank + 1 for rank in range(comm.size))])
    return slice(*list(pairwise(rows * shares // shares[-1]))[comm.rank])


def run(names):
    """Run a module's checks, or those whose names hold the first argument."""
    for name, check in list(names.items()):
        if name.startswith("check_") and "".join(sys.argv[1:]) in name:
            check(np.random.default_rng(0))
            if comm.rank == 0:
                print(name, flush=True)
    if comm.rank == 0:
        print("all checks passed")
