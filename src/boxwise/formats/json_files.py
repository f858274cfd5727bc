"""Decoding JSON, with errors that name the place."""

import re
from pathlib import Path
from typing import Any

import msgspec

from boxwise._support.errors import BoxwiseError


def decode(content: Any, kind: Any, path: Path | str, title: str, advice: str, within: str = "$") -> Any:
    """`title` names the format, and `within` the place of `content` in its file."""
    try:
        # Not strict: labelling tools write numbers as text, and flags as numbers.
        return msgspec.json.decode(content, type=kind, strict=False)
    except msgspec.ValidationError as error:
        raise BoxwiseError(f"{path} is not {title}: {str(error).replace('`$', '`' + within)}. {advice}.") from error
    except (msgspec.DecodeError, RecursionError) as error:
        content = bytes(content)
        at = int(byte[1]) if (byte := re.search(r"byte (\d+)", str(error))) else len(content)
        line = content.count(b"\n", 0, at) + 1
        near = content[max(0, at - 30) : at + 10].decode(errors="ignore")
        cause = "it is empty" if not content.strip() else f"{error}, in line {line} near {' '.join(near.split())!r}"
        raise BoxwiseError(f"{path} is not valid JSON: {cause}. Correct it, or write it again.") from error
