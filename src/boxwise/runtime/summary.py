"""What a model was fitted on, and how it did on images held out from the fit."""

from dataclasses import astuple, dataclass, field

import numpy as np

from boxwise._support.archive import Archive
from boxwise._support.text import counted, printable, table
from boxwise.runtime.hand_made import HandMade


@dataclass(frozen=True)
class Gain:
    """A difference in AP and in AP50, each with its interval, on the scale from 0 to 1."""

    ap: float
    low: float
    high: float
    ap50: float
    low50: float
    high50: float


@dataclass(frozen=True)
class Figures:
    ap: float
    ap50: float


@dataclass(frozen=True)
class VideoFigures:
    """How the video stage did with so many frames of lookahead. `gain` is over the model frame by frame."""

    lookahead: int
    figures: Figures
    gain: Gain
    # One that gained nothing is left out of the model.
    kept: bool

    @property
    def name(self) -> str:
        return f"{counted(self.lookahead, 'frame', 'frames')} ahead" if self.lookahead else "live"

    def __str__(self) -> str:
        ap, low, high = (f"{100 * figure:+.2f}" for figure in astuple(self.gain)[:3])
        return f"{ap} AP {self.name} ({low} to {high}){'' if self.kept else ', which is not used'}"


@dataclass(frozen=True, repr=False)
class Summary:
    """All figures are cross-validated, from 0 to 1, over the classes that the detector has or, with links, over all."""

    images: int
    objects: int
    boxes: int
    lowest_score: float
    # The share of boxes that the tuned NMS keeps: near 1 for input that is already suppressed.
    share_kept_by_nms: float
    folds: int
    tuned_nms: HandMade
    best_hand_made: HandMade
    nms_figures: Figures
    hand_made_figures: Figures
    model_figures: Figures
    # The model against the tuned NMS, with 95% intervals.
    gain: Gain
    choice: str
    # How many groups the images form, and which, in words. Older files have neither.
    groups: int = 0
    grouping: str = ""
    same_scenes: bool = False
    # That of the image with the median longer side, if any size is known.
    usual_size: tuple[float, float] | None = None
    # The links, and the classes that are dropped, not learned or not found, in words.
    linking: str = ""
    # As `Referee` counts them. They say how far a difference in AP can be trusted.
    steady_objects: float = 0.0
    video: tuple[VideoFigures, ...] = ()

    @property
    def verdict(self) -> str:
        """What the gain's interval means for the user."""
        if self.gain.low > 0:
            return "The gain is clear."
        if self.gain.high < 0:
            return "The model is clearly worse than tuned NMS on these images."
        return "That is within chance: these images are too few to show a difference from tuned NMS."

    def __repr__(self) -> str:
        if not self.images:
            return self.choice
        rows = (
            ("tuned NMS", self.tuned_nms, self.nms_figures),
            ("best classical", self.best_hand_made, self.hand_made_figures),
            ("boxwise", "frame by frame" * bool(self.video), self.model_figures),
            *(("boxwise", each.name, each.figures) for each in self.video),
        )
        cells = ((name, method, f"{100 * both.ap:.2f}", f"{100 * both.ap50:.2f}") for name, method, both in rows)
        ap, low, high, ap50, low50, high50 = (f"{100 * figure:+.2f}" for figure in astuple(self.gain))
        lines = (
            self.linking and f"{self.linking}\n",
            f"Held-out figures, from {self.folds}-fold cross-validation over {self.images:,} images "
            f"with {self.objects:,} objects:\n",
            table(("method", "setting", "AP", "AP50"), cells, text_columns=2),
            f"\n{'Frame by frame, the gain' if self.video else 'Gain'} over tuned NMS: "
            f"{ap} AP (95% interval {low} to {high}) and {ap50} AP50 ({low50} to {high50}).",
            self.verdict,
            f"On top of that, time adds {'; '.join(map(str, self.video))}." * bool(self.video),
            self.grouping,
            self.choice,
        )
        return printable("\n".join(filter(None, lines)))


# So many of an image's largest objects tell its scene.
OBJECTS = 8


@dataclass(frozen=True)
class FittedImages:
    """What a model keeps of its fitted images, by default nothing. Names are kept only as checksums.

    Attributes:
        marks: the images' fingerprints, and the checksums of the names that their groups share.
        objects: (images, OBJECTS, 4) uint16 corners of some images' largest objects, in steps of the image's size.
    """

    marks: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    objects: np.ndarray = field(default_factory=lambda: np.empty((0, OBJECTS, 4), np.uint16))

    def arrays(self) -> dict[str, np.ndarray]:
        return {"fitted_images": self.marks, "fitted_objects": self.objects}

    @classmethod
    def from_archive(cls, archive: Archive) -> "FittedImages":
        marks = archive.array("fitted_images", np.int64, None)
        if "fitted_objects" not in archive.arrays:
            return cls(marks)
        return cls(marks, archive.array("fitted_objects", np.uint16, None, OBJECTS, 4))
