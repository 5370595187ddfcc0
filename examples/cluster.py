"""A volume that no rank holds whole: mpiexec -n 4 python examples/cluster.py. It also runs alone, as one rank."""

from importlib.util import find_spec

import numpy as np

import sparsetik as st


def main():
    from mpi4py.MPI import COMM_WORLD as comm

    # Every rank describes the whole scanner, which takes no memory, and keeps its own slab of it.
    shape = (32, 64, 64)
    beam = st.distributed.split(st.ParallelBeam(shape, degrees=np.arange(0, 180, 2), detectors=92), comm)
    gamma = st.distributed.split(st.Gradient(shape), comm)

    # A real job would read scan[:, beam.part] from its file.
    heights = np.linspace(0.5, 1.5, shape[0])[beam.part]
    sample = np.multiply.outer(heights, st.gallery.phantom(64)).astype(np.float32).ravel()
    scan = beam @ sample
    scan += 0.3 * np.random.default_rng(comm.rank).standard_normal(scan.size, np.float32)

    result = st.solve(beam, scan, gamma=gamma, rtol=1e-3)  # All ranks agree on λ; result.x is this rank's slab.

    wrong, right = (comm.allreduce(np.sum(values**2)) for values in (result.x - sample, sample))
    if comm.rank == 0:
        print(f"ranks: {comm.size}, λ = {result.lam:.3g}, relative error {np.sqrt(wrong / right):.3f}")
        print(f"{result.iterations} steps of {result.method}")


if find_spec("mpi4py"):
    main()
else:
    print("This example needs MPI: pip install mpi4py threadpoolctl mpich")
