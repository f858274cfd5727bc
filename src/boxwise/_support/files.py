"""Writing that leaves either the whole output or nothing."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boxwise._support.errors import BoxwiseError

AnyPath = str | os.PathLike[str]


@contextmanager
def staged(path: AnyPath) -> Iterator[Path]:
    """Yield a path at which to write a file or a folder, and move that to `path` on success.

    A file replaces an older file. A folder never replaces one that holds anything, since the
    files there may be the user's only copy.
    """
    target = Path(path).resolve()
    try:
        if target.exists() and not (target.is_file() or target.is_dir()):
            raise BoxwiseError(f"{path} is a device or a pipe. Give the name of a file.")
        target.parent.mkdir(parents=True, exist_ok=True)
        stage = Path(tempfile.mkdtemp(prefix=".boxwise-", dir=target.parent))
        try:
            draft = stage / target.name
            yield draft
            if target.is_dir() and (draft.is_file() or any(target.iterdir())):
                raise BoxwiseError(f"{path} is a folder that already exists. Choose another name.")
            if target.is_dir():
                target.rmdir()
            elif target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
    except OSError as error:
        raise BoxwiseError(
            f"Cannot write {path}: {error.strerror or error}. Free some space or choose another place."
        ) from error


def refuse_overwrite(output: AnyPath, *inputs: AnyPath | None) -> None:
    """Stop a command whose output would replace one of its own inputs."""
    if any(given and Path(given).resolve() == Path(output).resolve() for given in inputs):
        raise BoxwiseError(f"{output} is also an input, and would be lost. Choose another name for the output.")
