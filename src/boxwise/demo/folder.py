"""The demo's folder. A second run replaces what the first one wrote, and nothing else."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import staged

# The digests of every file that the demo has written here. A file that was edited since is the user's.
_RECORD = ".boxwise-demo.json"


@contextmanager
def demo_folder(folder: Path, expected: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty folder to write in, and move its files into `folder` on success.

    A clash with one of the `expected` names is refused before the work instead of after it.
    """
    own = _read_record(folder / _RECORD)
    _refuse_clashes(folder, expected, own)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".boxwise-", dir=folder) as stage:
        draft = Path(stage)
        yield draft
        written = {path.relative_to(draft).as_posix(): _digest(path) for path in draft.rglob("*") if path.is_file()}
        _refuse_clashes(folder, written, own)
        # The record comes first and keeps its older entries, so that an interrupted move blocks no later run.
        with staged(folder / _RECORD) as record:
            record.write_bytes(msgspec.json.encode(sorted(own.union(written.items()))))
        for name in written:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(folder / name)


def _read_record(path: Path) -> set[tuple[str, str]]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=set[tuple[str, str]]) if path.exists() else set()
    except msgspec.DecodeError as error:
        raise BoxwiseError(f"{path} is damaged ({error}). Choose another folder with -o.") from error


def _refuse_clashes(folder: Path, names: Iterable[str], own: set[tuple[str, str]]) -> None:
    for name in names:
        path = folder / name
        for parent in path.parents:
            if parent.exists() and not parent.is_dir():
                raise BoxwiseError(f"{parent} is a file, where the demo needs a folder. Choose another with -o.")
        if path.is_symlink() or (path.exists() and not (path.is_file() and (name, _digest(path)) in own)):
            raise BoxwiseError(
                f"{path} was not written by the demo, or has changed since, and would be lost. "
                "Move it, or choose another folder with -o."
            )


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
