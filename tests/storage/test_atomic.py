import errno
import os

import pytest

from sparsetik.storage.atomic import atomic_write, check_writable


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize("before", [{}, {"out": b"old"}])
def test_a_failed_write_changes_nothing(tmp_path, failure, before):
    for name, content in before.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(type(failure)), atomic_write(tmp_path / "out") as file:
        file.write(b"half")
        raise failure
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_new_file_has_normal_permissions(tmp_path):
    (tmp_path / "plain").touch()
    with atomic_write(tmp_path / "out") as file:
        file.write(b"new")
    assert (tmp_path / "out").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_replacing_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(mode=0o600)
    link.symlink_to(target)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert target.read_bytes() == b"new"
    assert target.stat().st_mode & 0o777 == 0o600


def test_check_names_the_path_and_leaves_nothing(tmp_path):
    check_writable(tmp_path / ("x" * 250))
    assert not os.listdir(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"folder does not exist.*out"):
        check_writable(tmp_path / "missing" / "out")
    with pytest.raises(OSError, match="Not an ordinary file"):
        check_writable(tmp_path)
