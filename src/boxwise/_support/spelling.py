"""How a message names a setting: as a keyword in the library, and as an option while a command runs."""

from collections.abc import Iterator
from contextlib import contextmanager

# Not a context variable, since a command's worker threads raise errors too.
_in_command = False


@contextmanager
def as_command() -> Iterator[None]:
    """Spell settings as options inside this block."""
    global _in_command
    before, _in_command = _in_command, True
    try:
        yield
    finally:
        _in_command = before


def either(library: str, command: str) -> str:
    """Return the words for whoever reads the message, where `setting` cannot derive one from the other."""
    return command if _in_command else library


def setting(keyword: str, value: object = None) -> str:
    """Return `max_boxes=` or `--max-boxes`; with a value, `box_format='xywh'` or `--box-format xywh`."""
    option = "--" + keyword.replace("_", "-")
    if value is None:
        return either(f"{keyword}=", option)
    return either(f"{keyword}={value!r}", option if value is True else f"{option} {value}")
