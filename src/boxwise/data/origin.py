"""Which detector some boxes came from, and which further looks it took at each image."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting

# The source of one plain pass over the image.
WHOLE = "whole"
# Each view, and the source of its boxes.
SOURCE_OF = {"flip": "flipped", "larger": "larger", "tiles": "tile"}
# Smaller tiles show a detector nothing, and a typing slip would make millions of them.
SMALLEST_TILE = 32
_MOST_OVERLAP = 0.75


@dataclass(frozen=True)
class Views:
    """The views beside one plain pass, which is always made.

    Attributes:
        names: any of "flip", "larger" and "tiles".
        tile_size: a tile's width and height in the image's pixels; None to go by the detector's input size.
        overlap: the least share of its side that a tile has in common with the next.
    """

    names: tuple[str, ...] = ()
    tile_size: tuple[int, int] | None = None
    overlap: float = 0.2

    def __post_init__(self) -> None:
        if unknown := [name for name in self.names if name not in SOURCE_OF]:
            raise BoxwiseError(
                f"There is no view {unknown[0]!r}. Give {setting('views')} any of flip, larger and tiles."
            )
        if self.tile_size is not None and not (len(self.tile_size) == 2 and min(self.tile_size) >= SMALLEST_TILE):
            raise BoxwiseError(
                f"{setting('tile_size')} is {self.tile_size}. Give sides of {SMALLEST_TILE} pixels or more."
            )
        if not 0 <= self.overlap <= _MOST_OVERLAP:
            raise BoxwiseError(f"{setting('overlap')} is {self.overlap}. Give a share from 0 to {_MOST_OVERLAP}.")

    @classmethod
    def of(
        cls,
        names: str | Iterable[str] | None,
        tile_size: tuple[int, int] | int | None = None,
        overlap: float | None = None,
        fitted: "Views | None" = None,
    ) -> "Views":
        """Read what a user gave, such as "flip,tiles" or "none". What is not given is as in `fitted`."""
        views = fitted or cls()
        if names is not None:
            listed = {name.strip().lower() for name in (names.split(",") if isinstance(names, str) else names)}
            by_source = {source: name for name, source in SOURCE_OF.items()}
            chosen = {by_source.get(name, name) for name in listed - {"", "none", WHOLE}}
            views = replace(views, names=tuple(sorted(chosen)))
        if "tiles" not in views.names and (tile_size, overlap) != (None, None):
            given = setting("overlap" if tile_size is None else "tile_size")
            raise BoxwiseError(f"{given} is for tiles. Add {setting('views', 'tiles')}.")
        if tile_size is not None:
            views = replace(views, tile_size=(tile_size,) * 2 if isinstance(tile_size, int) else tuple(tile_size))  # type: ignore[arg-type]
        return views if overlap is None else replace(views, overlap=overlap)

    def __str__(self) -> str:
        return ",".join(self.names) or "none"

    @property
    def sources(self) -> tuple[str, ...]:
        return WHOLE, *(SOURCE_OF[name] for name in self.names)

    def giving(self, sources: Iterable[str]) -> "Views":
        """Return the views that give these sources, with these settings."""
        wanted = set(sources)
        return replace(self, names=tuple(name for name, source in SOURCE_OF.items() if source in wanted))


@dataclass(frozen=True)
class Origin:
    """What is known of a detector. A `.pt` file and its exports have equal fields; None matches anything.

    Attributes:
        kind: the family, such as "yolo" or "detr".
        head: "raw" for boxes before NMS, "nms" for boxes past it, "nms-free", or "boxwise" for a whole graph's.
        input_size: the longer side of the network's input, in pixels.
        pixels: how the input's values were scaled, where that was not as usual for the export's layout.
        views: the further looks that it took at each image, if any.
        sources: where several detectors' boxes were joined, each one's name and origin.
    """

    kind: str | None = None
    head: str | None = None
    input_size: int | None = None
    pixels: str | None = None
    views: Views | None = None
    sources: tuple[tuple[str, "Origin"], ...] = ()

    def differences(self, fitted: "Origin") -> list[str]:
        """Say how this detector differs from the one that a model was fitted on."""
        causes = [
            f"its {name.replace('_', ' ')} is {ours}, and the fitted one's was {theirs}"
            for name in ("kind", "head", "input_size")
            if None not in (ours := getattr(self, name), theirs := getattr(fitted, name)) and ours != theirs
        ]
        known = dict(fitted.sources)
        for name, origin in self.sources:
            if differences := origin.differences(known.get(name, Origin())):
                twin = next((other for other in known if known[other] == origin), None)
                swapped = f" (it matches the source {twin}: are the files swapped?)" if twin else ""
                causes.append(f"in the source {name}, {'; '.join(differences)}{swapped}")
        return causes
