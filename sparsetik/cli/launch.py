"""Running under a launcher or a scheduler: as one of several MPI ranks, and until told to end."""

import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..backend.mpi import Team

# The variables that hold the rank and the number of ranks: under MPICH's launcher or srun --mpi=pmi2, under
# Open MPI's, and under srun --mpi=pmix.
_LAUNCHERS = (
    ("PMI_RANK", "PMI_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
)
_OPT_OUT = "set SPARSETIK_MPI=0 to run a separate job in each process"


def _rank_and_size() -> tuple[int, int]:
    """The rank and the number of ranks, found without starting MPI."""
    for rank, size in _LAUNCHERS if os.environ.get("SPARSETIK_MPI") != "0" else ():
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


@contextmanager
def only_root_printing() -> Iterator[None]:
    """Within this, only the first rank prints."""
    if _rank_and_size()[0] == 0:
        yield
        return
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    """Unwind when a job's time is up, so that no draft of an output is left behind."""
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)


@contextmanager
def joining_ranks(argv: Sequence[str], *, shareable: bool) -> Iterator["Team | None"]:
    """The ranks, if there are several. An error on any of them is raised on all."""
    size = _rank_and_size()[1]
    if size == 1:
        yield None
        return
    if not shareable:
        raise ValueError(f"this command runs in one process, but {size} were launched; {_OPT_OUT}")
    from ..backend.mpi import Team

    team = Team.world()
    if team.size != size:
        raise ValueError(
            f"{size} processes were launched, but mpi4py sees {team.size}; use the launcher of its own MPI library"
        )
    with team.collective():
        if any(theirs != list(argv) for theirs in team.allgather(list(argv))):
            raise ValueError(f"the ranks were given different arguments; {_OPT_OUT}")
        yield team
