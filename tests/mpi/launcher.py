"""Where the tests find mpiexec."""

import shutil
import sys
from pathlib import Path

import pytest


def on_ranks(ranks):
    """The start of a command that runs on some ranks. The test is skipped if there is no MPI."""
    pytest.importorskip("mpi4py")
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    return [launcher or pytest.skip("mpiexec is not installed; `pip install mpich` provides one"), "-n", str(ranks)]
