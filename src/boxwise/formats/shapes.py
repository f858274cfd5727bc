"""What labelling tools let people draw, gathered as upright boxes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.text import some
from boxwise.data.classes import positions_in
from boxwise.data.detections import BoxSet, Catalog
from boxwise.formats.extras import track_column
from boxwise.formats.reading import Hints, assemble, ignored_in_every_class

Corners = tuple[float, float, float, float]


def extent(points: Sequence[Sequence[float]]) -> Corners:
    xs, ys = zip(*points, strict=True)
    # The sums carry along a NaN, which `min` could skip.
    return min(xs) + 0 * sum(xs), min(ys) + 0 * sum(ys), max(xs), max(ys)


def warn_of_rotation(count: int, source: str) -> None:
    if count:
        warn(
            f"{count:,} boxes of {source} are rotated. boxwise works on upright boxes, and takes their upright extents."
        )


def turned_extents(corners: np.ndarray, degrees: np.ndarray, source: str, oval: Any = False) -> np.ndarray:
    """Return the upright extents of boxes, or of the ovals in them, that are turned about their centres."""
    if not degrees.any():
        return corners
    warn_of_rotation(int(np.count_nonzero(degrees % 90)), source)
    centres, halves = (corners[:, :2] + corners[:, 2:]) / 2, (corners[:, 2:] - corners[:, :2]) / 2
    along = np.abs(np.cos(np.radians(degrees)))[:, None] * halves
    across = np.abs(np.sin(np.radians(degrees)))[:, None] * halves[:, ::-1]
    reach = np.where(np.reshape(oval, (-1, 1)), np.hypot(along, across), along + across)
    return np.hstack([centres - reach, centres + reach])


@dataclass
class Shapes:
    """Collects images, and the shapes on them.

    Attributes:
        skipped: how many shapes of each kind enclose no area, such as points and lines.
        rotated: how many of the boxes that were added are the extents of rotated ones.
    """

    source: str
    names: list[str] = field(default_factory=list)
    sizes: list[tuple[float, float]] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    rotated: int = 0
    _rows: list[list[Any]] = field(default_factory=list)
    _groups: dict[tuple[int, str, object], list[Any]] = field(default_factory=dict)

    def add_image(self, name: str, width: float | None, height: float | None) -> int:
        self.names.append(name)
        self.sizes.append((width or 0, height or 0))
        return len(self.names) - 1

    def add(
        self,
        image: int,
        label: str,
        corners: Corners,
        *,
        score: float | None = None,
        difficult: bool = False,
        degrees: float = 0,
        oval: bool = False,
        group: object = None,
        track: int = -1,
    ) -> None:
        """Add a shape. It is turned by `degrees` about its centre. Those of one `group` are parts of one object."""
        if not (label := label.strip()):
            raise BoxwiseError(f"{self.source}: a shape in {self.names[image]} has no label. Give it one.")
        row = [image, label, corners, score, difficult, degrees, oval, track]
        if group is not None and (whole := self._groups.setdefault((image, label, group), row)) is not row:
            whole[2] = extent([whole[2][:2], whole[2][2:], corners[:2], corners[2:]])
        else:
            self._rows.append(row)

    def boxes(self, hints: Hints, classes: Catalog | None = None, ignore: str = "", **fields: Any) -> BoxSet:
        """Return all as detections or truth. Shapes labelled `ignore` mark regions in which nothing counts."""
        self._check_all()
        index, texts, corners, scores, difficult, degrees, oval, tracks = (
            zip(*self._rows, strict=True) if self._rows else [()] * 8
        )
        upright = turned_extents(np.array(corners, float).reshape(-1, 4), np.array(degrees, float), self.source, oval)
        if classes is None or not set(texts) <= set(classes.keys):
            classes = Catalog(names=tuple(sorted(set(texts))))
        # Truth that began as a detector's suggestions keeps their scores, and so does not differ from detections.
        scored = hints.scored is not False and bool(scores) and None not in scores
        rows, by_class = ignored_in_every_class(ignore, classes, positions_in(texts, classes.keys), scored)
        by_class["ignored"] |= np.array(difficult, bool)[rows]
        fields = {"images": Catalog(names=tuple(self.names)), "normalised": False} | by_class | fields
        fields |= {"boxes": upright[rows], "sizes": np.array(self.sizes, float), "source": self.source}
        fields["extras"] = track_column(np.array(tracks)[rows])
        return assemble(np.array(index, np.int64)[rows], hints, np.array(scores)[rows] if scored else None, **fields)

    def _check_all(self) -> None:
        if twice := [name for name, count in Counter(self.names).items() if count > 1]:
            raise BoxwiseError(f"{self.source} has two images named {twice[0]}. Rename or remove one.")
        if self.skipped:
            kinds = some([f"{count:,} of the kind {kind}" for kind, count in self.skipped.items()])
            if not self._rows:
                raise BoxwiseError(f"{self.source} has no boxes or outlines, only {kinds}. Export it as COCO JSON.")
            warn(f"Shapes of {self.source} that are no boxes or outlines are left out: {kinds}.")
        warn_of_rotation(self.rotated, self.source)
