"""The errors and warnings that a user can cause."""

import warnings
from importlib import import_module
from types import ModuleType


class BoxwiseError(ValueError):
    """Bad input. The message names the file and place, and says what to do."""


class BoxwiseWarning(UserWarning):
    """Input that was usable, but is probably not what the user meant to give."""


def warn(message: str) -> None:
    warnings.warn(message, BoxwiseWarning, stacklevel=3)


def library_reason(error: BaseException) -> str | None:
    """Return the first line of an error from a library that parses or writes files, and None for any other."""
    # By module, so that Polars need not be imported. Its panics are not even Exceptions.
    known = (
        type(error).__module__.startswith(("polars", "pyo3", "pyarrow", "msgspec")) or type(error) is UnicodeDecodeError
    )
    return str(error).partition("\n")[0][:200] if known else None


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise BoxwiseError(
            f"This needs {module}, which did not import ({error}). "
            f'Install the {extra} extra: in the boxwise folder, run pip install ".[{extra}]"'
        ) from error
