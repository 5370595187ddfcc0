import pytest


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
@pytest.mark.parametrize("checks", ["rows", "unknowns"])
def test_any_split_gives_the_serial_answers(checks, ranks, mpiexec):
    done = mpiexec(ranks, "-W", "error", "-m", "mpi4py", "-m", f"tests.mpi.{checks}")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "all checks passed" in done.stdout
