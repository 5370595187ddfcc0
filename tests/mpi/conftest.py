import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.mpi.launcher import on_ranks

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def mpiexec():
    """Runs Python with some arguments on some ranks, under a time limit, and returns the finished process."""

    def run(ranks, *arguments, seconds=180):
        command = [*on_ranks(ranks), sys.executable, *map(str, arguments)]
        # Every rank also computes the serial answers, and their BLAS pools would spin against each other.
        options = {"cwd": ROOT, "env": os.environ | {"OPENBLAS_NUM_THREADS": "1"}, "text": True}
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as job:
            try:
                output = job.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                job.terminate()  # The launcher passes this on to its ranks, which a kill would leave running.
                pytest.fail(f"the ranks hung:\n{job.communicate()[0]}")
        return subprocess.CompletedProcess(command, job.returncode, *output)

    return run
