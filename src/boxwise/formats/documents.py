"""Parsing JSON and XML, with errors that name the place."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import msgspec

from boxwise._support.errors import BoxwiseError
from boxwise.formats.reading import read_bytes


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


def parse_xml(file: Path | str, root_tag: str, most_bytes: int) -> ElementTree.Element:
    content = read_bytes(file, most_bytes)
    if b"<!ENTITY" in (content.replace(b"\0", b"") if b"\0" in content else content):
        raise BoxwiseError(f"{file} declares XML entities, which can unpack without limit. Remove its DOCTYPE.")
    try:
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise BoxwiseError(
            f"{file} is not valid XML ({error}). Correct it, and save it in the UTF-8 encoding."
        ) from error
    if root.tag != root_tag:
        raise BoxwiseError(
            f"{file} starts with <{root.tag[:80]}>, not <{root_tag}>. Export the labels as Pascal VOC or CVAT's XML."
        )
    return root
