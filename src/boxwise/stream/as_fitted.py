"""Reading a detector's new files as its fitted ones were read, and writing a model's classes as a COCO file's."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from boxwise._support.progress import remark
from boxwise._support.settings import setting
from boxwise.data.detections import Detections, ReadWith
from boxwise.formats.preparing import Options, file_suffix


def as_fitted(model: Any, source: Any, reading: Mapping[str, Any]) -> dict[str, Any]:
    """Add to the keywords of `read_detections` those that a model remembers. It applies those for classes itself."""
    fitted = getattr(model, "read_with", ReadWith())
    paths = source.values() if isinstance(source, Mapping) else [source]
    # Another kind of file has its own conventions.
    alike = all(isinstance(path, str | os.PathLike) and file_suffix(path) == fitted.suffix for path in paths)
    saved = (fitted.layout if alike else {}) | {"image_size": None if reading.get("images") else fitted.image_size}
    added = {name: value for name, value in saved.items() if value is not None and reading.get(name) is None}
    for name, value in added.items():
        shown = "{:g}x{:g}".format(*value) if isinstance(value, tuple) else value
        remark(f"Reading with {setting(name, shown)}, as at fitting.")
    return {**reading, **added}


@dataclass(frozen=True)
class Numbered:
    """Gives a model's own classes the ids of a COCO file in `reading`, as reading does for the detector's."""

    model: Any
    reading: Options

    def apply(self, found: Detections, **options: Any) -> Detections:
        return self.reading.numbered(self.model.apply(found, **options))


def numbered(model: Any, reading: Mapping[str, Any]) -> Any:
    return Numbered(model, Options(**reading)) if getattr(model, "links", None) and reading.get("images") else model
