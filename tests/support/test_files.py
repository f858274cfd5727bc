import errno
import os

import pytest

from boxwise import BoxwiseError
from boxwise._support.files import staged


@pytest.mark.parametrize(
    ("fault", "seen"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), BoxwiseError)]
)
def test_an_interrupt_or_a_full_disk_leaves_the_old_file_alone(tmp_path, fault, seen):
    (path := tmp_path / "out.csv").write_text("old")
    with pytest.raises(seen), staged(path) as draft:
        draft.write_text("half")
        raise fault
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_folder_with_files_is_never_replaced(tmp_path):
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels" / "mine.txt").touch()
    with pytest.raises(BoxwiseError, match="already exists"), staged(tmp_path / "labels") as draft:
        draft.mkdir()
    assert (tmp_path / "labels" / "mine.txt").exists()


def test_a_pipe_is_not_replaced_and_a_private_file_stays_private(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BoxwiseError, match="pipe"), staged(tmp_path / "pipe") as draft:
        draft.touch()
    (path := tmp_path / "private.csv").touch(0o600)
    with staged(path) as draft:
        draft.touch()
    assert path.stat().st_mode & 0o777 == 0o600
