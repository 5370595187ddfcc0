import pytest


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_split_rows_give_the_serial_answers(ranks, mpiexec):
    done = mpiexec(ranks, "-W", "error", "-m", "mpi4py", "-m", "tests.mpi.rows")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "all checks passed" in done.stdout
