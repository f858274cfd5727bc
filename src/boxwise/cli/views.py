"""The options for running a detector's views, and `fit`'s use of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from boxwise._support.errors import BoxwiseError
from boxwise.cli.options import Reading, parse_size

if TYPE_CHECKING:
    from boxwise.data.detections import Detections, Truth

ViewNames = Annotated[
    str | None,
    typer.Option(
        "--views", metavar="LIST", help="Further looks at each image: any of flip,larger,tiles; for fit, auto."
    ),
]
TileSize = Annotated[
    str | None,
    typer.Option(metavar="WxH", help="A tile's size. By default the detector's input, or 60% of a smaller image."),
]
Overlap = Annotated[float | None, typer.Option(metavar="SHARE", help="The least overlap of tiles; 0.2 by default.")]
Budget = Annotated[
    float | None, typer.Option(min=0, metavar="MS", help="For --views auto: the most milliseconds an image.")
]


def view_keywords(views: str | None, tile_size: str | None, overlap: float | None) -> dict[str, Any]:
    size = None if tile_size is None else parse_size(tile_size, "--tile-size", may_be_square=True)
    return {"views": views, "tile_size": size, "overlap": overlap}


@dataclass(frozen=True)
class DetectorRun:
    """`fit`'s run of one or more detectors over the labelled images."""

    detections: Path | dict[str, Path]
    truth: Path
    reading: Reading
    views: dict[str, Any]
    budget: float | None
    opening: dict[str, Any]

    @classmethod
    def wanted(
        cls,
        detections: Path | dict[str, Path],
        truth: Path,
        reading: Reading,
        views: dict[str, Any],
        budget: float | None,
        opening: dict[str, Any],
    ) -> "DetectorRun | None":
        """Return the run, or None where the input is boxes alone."""
        from boxwise.adapters.opening import is_detector

        auto, several = views["views"] == "auto", isinstance(detections, dict)
        if budget is not None and not auto:
            raise BoxwiseError("--budget limits what --views auto may choose. Add --views auto.")
        if not any(map(is_detector, detections.values() if isinstance(detections, dict) else [detections])):
            if any(value is not None for value in views.values()):
                raise BoxwiseError("Views need a detector to run. Give that in place of its boxes, or leave them out.")
            if any(value is not None for value in opening.values()):
                raise BoxwiseError("--input-size, --layout and --pixels are for a detector, not boxes. Leave them out.")
            return None
        if auto and several:
            raise BoxwiseError("--views auto is for one detector. Name the views, such as --views flip.")
        # A YOLO set means its val split already. A whole VOC set would include the detector's training images.
        if not reading.split and (truth / "ImageSets" / "Main" / "val.txt").is_file():
            reading = replace(reading, split="val")
        return cls(detections, truth, reading, views, budget, opening)

    def fitted(self, fit: Callable[["Detections", "Truth"], Any]) -> Any:
        """Return the model that `fit` makes of the boxes; under --views auto, the best of several."""
        from boxwise.adapters.views.trials import fit_views

        if isinstance(self.detections, dict):
            return fit(
                *self.reading.pair({name: self._boxes(path) for name, path in self.detections.items()}, self.truth)
            )
        found, truth = self.reading.pair(self._boxes(self.detections), self.truth)
        if self.views["views"] == "auto":
            return self._best_trial(self.detections, found, lambda part: fit(part, truth))
        return fit_views(found, lambda part: fit(part, truth))

    def _boxes(self, path: Path) -> "Detections | Path":
        from boxwise.adapters.detecting import detect
        from boxwise.adapters.opening import is_detector

        if not is_detector(path):
            return path
        views: dict[str, Any] = self.views | ({"views": "flip,larger,tiles"} if self.views["views"] == "auto" else {})
        return detect(
            path,
            self.reading.images or self.truth,
            split=self.reading.split,
            labels=self.truth,
            **views,
            **self.opening,
        )

    def _best_trial(self, detector: Path, found: "Detections", fit: Callable[["Detections"], Any]) -> Any:
        from boxwise._support.text import table
        from boxwise.adapters.collecting import image_files
        from boxwise.adapters.opening import open_detector
        from boxwise.adapters.views.trials import best_within, try_views, view_costs

        paths, views = image_files(self.reading.images or self.truth, self.reading.split)[1], found.origin.views
        assert views is not None
        trials = try_views(found, views, view_costs(open_detector(detector, **self.opening), paths, views), fit)
        best, plain = best_within(trials, self.budget), next(trial for trial in trials if not trial.views.names)
        rows = [
            (
                f"{trial.views}{'  (chosen)' * (trial is best)}",
                f"{100 * trial.ap:.2f}",
                f"{100 * (trial.ap - plain.ap):+.2f}",
                f"{trial.milliseconds:.0f}",
            )
            for trial in trials
        ]
        print(table(("views", "held-out AP", "over one pass", "ms an image"), rows))
        if any(trial.ap > best.ap for trial in trials if self.budget is None or trial.milliseconds <= self.budget):
            print("Slower views scored more, but by too little to tell from chance on these images.")
        print()
        return best.model
