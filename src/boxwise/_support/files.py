"""Writing that leaves either the whole output or nothing, and that spares the input."""

import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from boxwise._support.errors import BoxwiseError, library_reason

AnyPath = str | os.PathLike[str]
_Input = AnyPath | list[Path] | Mapping[str, AnyPath] | None

# `Path` makes one slash of an address's two. A Windows drive has a single letter.
_ADDRESS = re.compile(r"([A-Za-z][A-Za-z0-9+]+):[/\\]")
# What data sets are made of. Of tables and JSON, only the name tells labels from an earlier output.
_OF_A_DATA_SET = re.compile(
    r".*\.(ya?ml|txt|xml|names|ini|jpe?g|png|bmp|tiff?|webp)|.*(annot|instances|label|truth|\bgt\b).*"
    r"|(.*/)?(train|val|valid|test)[0-9]*\.json",
    re.IGNORECASE,
)


@contextmanager
def staged(path: AnyPath) -> Iterator[Path]:
    """Yield a path at which to write a file or a folder, and move that to `path` on success.

    A file replaces an older file. A folder never replaces one that holds anything, since the
    files there may be the user's only copy.
    """
    with _write_failures_worded(path):
        target = _local(path)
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


def refuse_overwrite(output: AnyPath, *inputs: _Input) -> None:
    """Stop, before any long work, if the output cannot be written or would replace a part of the input."""
    with _write_failures_worded(output):
        target = _local(output)
        lists = (list(given.values()) if isinstance(given, Mapping) else given for given in inputs)
        paths = [path for given in lists for path in (given if isinstance(given, list) else [given])]
        for source in (Path(given).resolve() for given in paths if given):
            if source == target or (source.exists() and target.exists() and source.samefile(target)):
                raise BoxwiseError(f"{output} is also an input, and would be lost. Choose another name for the output.")
            if target.is_file() and _is_part(target, source):
                raise BoxwiseError(f"{output} is part of the input, and would be lost. Choose another name for it.")
        os.rmdir(tempfile.mkdtemp(prefix=".boxwise-", dir=next(filter(Path.exists, target.parents), target)))


def check_model_path(output: AnyPath, *inputs: _Input) -> None:
    """As `refuse_overwrite`, for a model, which replaces nothing but an older model."""
    refuse_overwrite(output, *inputs)
    path = Path(output)
    if path.is_dir():
        raise BoxwiseError(f"{output} is a folder. Give a name for the model file, such as model.boxwise.")
    if path.is_file() and path.stat().st_size and path.suffix != ".boxwise" and not _is_model(path):
        raise BoxwiseError(f"{output} is not a model, and would be lost. Choose another name, such as model.boxwise.")


def _is_model(path: Path) -> bool:
    return zipfile.is_zipfile(path) and zipfile.Path(path, "header.json").exists()


def _is_part(file: Path, source: Path) -> bool:
    """Say whether a file belongs to the data set in a folder, or to that beside a data.yaml."""
    described = source.suffix.lower() in (".yaml", ".yml")
    folder = source.parent if described else source
    if not file.is_relative_to(folder):
        return False
    name = file.relative_to(folder).as_posix()
    # A data.yaml often lies in a project's folder, among much else.
    if described and not re.search(r"(^|/)(images|labels)/|(^|/)(train|val|valid|test)[^/]*\.txt$", name):
        return False
    return bool(_OF_A_DATA_SET.fullmatch(name))


def _local(path: AnyPath) -> Path:
    if address := _ADDRESS.match(os.fspath(path)):
        raise BoxwiseError(
            f"The output is an address ({address[1]}://), and boxwise writes only to local paths. "
            "Write a local file, and then copy it there."
        )
    target = Path(path).resolve()
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise BoxwiseError(f"{path} is a device or a pipe. Give the name of a file.")
    return target


@contextmanager
def _write_failures_worded(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # Polars reports a full disk with errors of its own.
        reason = (error.strerror or str(error)) if isinstance(error, OSError) else library_reason(error)
        if reason is None:
            raise
        raise BoxwiseError(f"Cannot write {path}: {reason}. Free some space or choose another place.") from error
