import pytest

from sparsetik.cli.main import main


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(in_scratch_folder, capsys):
    """Run a command line, check its exit status, and return what it printed."""

    def run(line, status=0):
        try:
            returned = main(line.split() if isinstance(line, str) else line)
        except SystemExit as stop:
            returned = stop.code
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed

    return run
