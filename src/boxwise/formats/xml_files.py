"""Parsing XML within limits."""

from pathlib import Path
from xml.etree import ElementTree

from boxwise._support.errors import BoxwiseError
from boxwise.formats.reading import read_bytes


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
