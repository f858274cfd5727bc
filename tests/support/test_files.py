import errno
import os

import pytest
from synthetic import made_up

from boxwise import BoxwiseError, write_detections
from boxwise._support.files import refuse_overwrite, staged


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


@pytest.mark.parametrize("part", ["data.yaml", "labels/val/a.txt", "val.txt", "images/a.jpg"])
@pytest.mark.parametrize("given", ["", "data.yaml"])
def test_no_part_of_a_data_set_is_replaced(tmp_path, given, part):
    (tmp_path / part).parent.mkdir(parents=True, exist_ok=True)
    for name in (part, "data.yaml", "found.json"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(BoxwiseError, match="would be lost"):
        refuse_overwrite(tmp_path / part, tmp_path / given)
    refuse_overwrite(tmp_path / "found.json", tmp_path / given)


def test_a_model_replaces_no_other_kind_of_file(tmp_path, cli):
    (tmp_path / "notes.md").write_text("mine")
    assert "is not a model" in cli("fit", "found.json", "truth.json", "-o", tmp_path / "notes.md").err


def test_an_output_that_cannot_be_written_is_found_before_the_input_is_read(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    assert "Cannot write" in cli("fit", "absent.json", "absent.json", "-o", "file/model.boxwise").err
    assert "only to local paths" in cli("fit", "absent.json", "absent.json", "-o", "s3://bucket/model.boxwise").err
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize("suffix", ["parquet", "csv", "json"])
def test_a_full_disk_is_one_error_and_leaves_nothing(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    found, limits = made_up()[0], resource.getrlimit(resource.RLIMIT_FSIZE)
    write_detections(found, tmp_path / f"warm.{suffix}")
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(BoxwiseError, match="Cannot write"):
            write_detections(found, tmp_path / f"out.{suffix}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.stem for path in tmp_path.iterdir()] == ["warm"]
