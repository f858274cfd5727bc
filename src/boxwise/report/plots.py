"""The report's plots, each on a Matplotlib axis. Names are drawn as typed, never as mathematics."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.data.classes import ClassMap
from boxwise.joint.pictures import short_label
from boxwise.report.influences import GRID, Influences
from boxwise.report.photos import open_photo, photo_files
from boxwise.report.scenes import BLANK, COLOURS, Mark, frame_of, label_places, side_marks, truth_marks
from boxwise.report.study import Study
from boxwise.report.wording import signed
from boxwise.runtime.links import Link
from boxwise.runtime.relations import FAR, OVERLAP
from boxwise.runtime.rules import ClassKey

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BEFORE, AFTER, LOWERS, FAINT = "#8b929c", "#1f6fd0", "#d9601a", "#dfe3e8"
MOST_LINKS = 30
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}


def tidy(axis: "Axes", grid: Literal["x", "both"], **settings: Any) -> None:
    axis.set(axisbelow=True, **settings)
    axis.spines[["top", "right"]].set_visible(False)
    axis.grid(axis=grid, color=FAINT)
    axis.tick_params(length=0, pad=6)


def legend_above(axis: "Axes") -> None:
    axis.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0.3, handlelength=1.2)


def draw_precision_recall(axis: "Axes", study: Study, of_class: ClassKey | None = None) -> None:
    """Draw precision against recall at IoU 0.5, for one class or with one threshold for all."""
    for side, colour, name in zip(study.sides, (BEFORE, AFTER), ("before", "after"), strict=True):
        curve = side.curve if of_class is None else side.class_curves[study.label(of_class)]
        axis.plot(*curve.interpolated(), color=colour, linewidth=2, label=side.name, gid=f"curve-{name}")
    axis.patch.set_gid("curve-area")
    tidy(axis, "both", xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1))
    for line in axis.lines:
        line.set_clip_on(False)
    legend_above(axis)


def draw_reliability(axis: "Axes", study: Study) -> None:
    """Draw the share of boxes that are hits against their score, in ten bins. A dot's area follows its count."""
    axis.plot([0, 1], [0, 1], color=BEFORE, linewidth=0.8, linestyle=":")
    for side, colour in zip(study.sides, (BEFORE, AFTER), strict=True):
        bins = side.reliability
        points = bins.mean_scores[bins.counts > 0], bins.hit_rates[bins.counts > 0]
        axis.plot(*points, color=colour, linewidth=2, label=side.name, clip_on=False)
        areas = 10 + 150 * bins.counts[bins.counts > 0] / max(bins.counts.sum(), 1)
        axis.scatter(*points, areas, color=colour, zorder=2, clip_on=False)
    tidy(axis, "both", xlabel="Score", ylabel="Share of boxes that are right", xlim=(0, 1), ylim=(0, 1))
    legend_above(axis)


def _paired_bars(axis: "Axes", study: Study, names: Sequence[str], values: Sequence[Any], form: str) -> None:
    for side, row, colour, shift in zip(study.sides, values, (BEFORE, AFTER), (-0.2, 0.2), strict=True):
        bars = axis.barh(np.arange(len(names)) + shift, row, 0.38, color=colour, label=side.name)
        axis.bar_label(bars, fmt=form, padding=3, fontsize="small")
    axis.set_yticks(range(len(names)), names, **AS_TYPED)
    axis.set(ylim=(len(names) - 0.5, -0.5), xlim=(0, 1.18 * max(np.max(values), 1)))
    axis.locator_params("x", nbins=4, integer=True)
    legend_above(axis)


def draw_class_ap(axis: "Axes", study: Study, most: int = 20) -> None:
    """Draw AP before and after for the `most` classes with the most objects, by falling gain."""
    labels = study.labels[np.argsort(-study.objects[study.labels], kind="stable")[:most]]
    aps = np.array([100 * side.class_ap[labels].mean(axis=1) for side in study.sides])
    order = np.argsort(aps[0] - aps[1])
    names = [short_label(study.truth.classes.keys[label]) for label in labels[order]]
    _paired_bars(axis, study, names, list(aps[:, order]), "{:.1f}")
    tidy(axis, "x", xlabel="AP")


def draw_errors(axis: "Axes", study: Study) -> None:
    """Draw the count of each kind of error, with each method at its own threshold of best F1."""
    counts = [side.errors.counts for side in study.sides]
    _paired_bars(axis, study, list(counts[0]), [list(each.values()) for each in counts], "{:,.0f}")
    tidy(axis, "x", xlabel="Errors")


def draw_gain_sources(axis: "Axes", study: Study) -> None:
    """Draw how much of the gain in AP comes from suppression, rescoring, refinement and, on video, time."""
    parts = study.gain_sources | {"in all": sum(study.gain_sources.values())}
    points = 100 * np.array(list(parts.values()))
    starts = np.append(points[:-1].cumsum() - points[:-1], 0)
    axis.barh(list(parts), points, 0.55, starts, color=[AFTER if point >= 0 else LOWERS for point in points])
    for row, (point, start) in enumerate(zip(points, starts, strict=True)):
        axis.annotate(signed(point), (start + max(point, 0), row), (4, 0), textcoords="offset points", va="center")
    low, high = min(0, (starts + points).min()), max(0, (starts + points).max())
    span = max(high - low, 0.1)
    axis.locator_params("x", nbins=5)
    tidy(axis, "x", xlabel="Gain in AP", ylim=(len(parts) - 0.5, -0.5), xlim=(low, low + 1.25 * span))


def proposing_links(study: Study) -> list[Link]:
    """Return the links through which boxes come, by labelled class and then best first."""
    if study.links is None:
        raise BoxwiseError("The model has no links: its classes are the detector's own.")
    return [link for link in study.links.listing if link.role != "informs"]


def draw_links(axis: "Axes", study: Study, most: int = MOST_LINKS) -> None:
    """Draw a line from each of the detector's classes to the labelled class that it serves, for the `most` best."""
    links = proposing_links(study)
    # Each labelled class's best link comes before any class's second.
    turns = [turn for _, run in groupby(links, lambda link: link.labelled) for turn, _ in enumerate(run)]
    links = [links[at] for at in sorted(np.lexsort(([-link.objects for link in links], turns))[:most])]
    sides = [list(dict.fromkeys(getattr(link, end) for link in links)) for end in ("detected", "labelled")]
    left, right = ({key: (at + 0.5) / len(keys) for at, key in enumerate(keys)} for keys in sides)
    across = np.linspace(0, 1, 24)
    for link in links:
        start, end, solid = left[link.detected], right[link.labelled], link.role == "stands for"
        width = 0.7 + 5 * np.sqrt(link.objects / max(1, *(each.objects for each in links)))
        heights = start + (end - start) * across**2 * (3 - 2 * across)
        axis.plot(across, heights, "-" if solid else "--", color=AFTER if solid else BEFORE, linewidth=width)
    axis.set(xlim=(0, 1), ylim=(1, 0), xticks=[], frame_on=False)
    other = axis.secondary_yaxis("right")
    other.spines["right"].set_visible(False)
    for side, places, title in ((axis, left, "The detector's classes"), (other, right, "The labelled classes")):
        side.set_yticks(list(places.values()), list(map(short_label, places)), **AS_TYPED)
        side.set_ylabel(title)
        side.tick_params(length=0, pad=6)


def _draw_effects(axis: "Axes", influences: Influences, effects: np.ndarray, overlapping: bool) -> None:
    from matplotlib.colors import LinearSegmentedColormap

    colours = LinearSegmentedColormap.from_list("effects", [LOWERS, "#ffffff", AFTER]).with_extremes(bad=FAINT)
    full = influences.full_effect(overlapping)
    cells = axis.imshow(effects, colours, vmin=-full, vmax=full)
    unit = "SVM score" if influences.scores is None else "log-odds"
    axis.figure.colorbar(cells, ax=axis, label=f"Change in {unit}", shrink=0.7, extend="both")
    axis.tick_params(length=0)


def _effects_between(influences: Influences, labels: np.ndarray | None) -> tuple[list[str], np.ndarray]:
    """Return some classes' names, and the (classes, classes, 7) effects between them."""
    labels, rows = influences.overlaps(labels)
    # Row −1 stands for a pair that never met.
    effects = np.pad(influences.shown, ((0, 1), (0, 0)), constant_values=np.nan)[rows]
    return [short_label(influences.classes.keys[label]) for label in labels], effects


def _labels_of(influences: Influences, classes: Sequence[ClassKey]) -> np.ndarray:
    return np.array(list(map(ClassMap(influences.classes).label, dict.fromkeys(classes))))


def draw_overlap_matrix(axis: "Axes", study: Study, classes: Sequence[ClassKey] | None = None) -> None:
    """Draw what a box of each row's class does to a box of each column's that overlaps it. Grey lacks examples.

    Without `classes`, it shows the 20 that do most to each other.
    """
    influences = study.influences
    names, effects = _effects_between(influences, _labels_of(influences, classes) if classes else None)
    _draw_effects(axis, influences, effects[..., OVERLAP] if names else np.full((1, 1), np.nan), overlapping=True)
    axis.set_xticks(range(len(names)), names, rotation=90, **AS_TYPED)
    axis.set_yticks(range(len(names)), names, **AS_TYPED)
    axis.set(xlabel="Box that it acts on", ylabel="Box that acts")


def draw_spatial_map(axis: "Axes", study: Study, acting: ClassKey, other: ClassKey) -> None:
    """Draw what a box of `acting`, the middle cell, does to a box of `other` whose centre lies in each cell."""
    from matplotlib.patches import Rectangle

    names, effects = _effects_between(study.influences, _labels_of(study.influences, [acting, other]))
    cells = effects[0, -1][GRID]
    _draw_effects(axis, study.influences, cells, overlapping=False)
    for (row, column), effect in np.ndenumerate(cells):
        # The outer ring is one place, so one of its cells speaks for all.
        if np.isfinite(effect) and (GRID[row, column] != FAR or (row, column) == (0, 2)):
            axis.text(column, row, signed(effect), ha="center", va="center", color="black")
    axis.add_patch(Rectangle((1.5, 1.5), 1, 1, fill=False, edgecolor="black", linewidth=2))
    axis.set(xticks=[], yticks=[])
    axis.set_title(f"{names[-1]} around {names[0]}", **AS_TYPED)


def draw_scene(
    axis: "Axes", study: Study, image: str | int, show: Literal["truth", "before", "after"] = "after"
) -> None:
    """Draw one image, given by name or id, with its objects or with one method's boxes and misses."""
    catalog, sides = study.truth.images, {"truth": None, "before": study.before, "after": study.after}
    keys = (catalog.names if isinstance(image, str) else catalog.ids) or ()
    if image not in keys:
        raise BoxwiseError(f"{study.truth.source} has no image {image!r}. Give a name or id from it.")
    if show not in sides:
        raise BoxwiseError(f"There is no view {show!r}. Choose from {', '.join(sides)}.")
    at, side = keys.index(image), sides[show]
    marks = truth_marks(study.judged_truth, at) if side is None else side_marks(study, side, at)
    photo = open_photo(photo_files(study.truth, [at], study.images, study.split).get(at))
    draw_marks(axis, marks, frame_of(study.truth, at, photo, study.boxes_in(at)), photo)
    axis.set_title("truth" if side is None else side.name)


def draw_marks(axis: "Axes", marks: list[Mark], frame: np.ndarray, photo: np.ndarray | None) -> None:
    from matplotlib.patches import Rectangle

    left, top, right, bottom = frame
    if photo is not None:
        axis.imshow(photo, extent=(left, right, bottom, top))
    places = label_places(marks, frame, axis.bbox.width * 90 / axis.figure.dpi)
    for mark, place in reversed(list(zip(marks, places, strict=True))):
        x1, y1, x2, y2 = mark.box.tolist()
        colour, dashes = COLOURS[mark.look], "--" if mark.look in ("miss", "ignored") else "-"
        axis.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=colour, linestyle=dashes, lw=1.5))
        if place:
            style = {"bbox": {"color": colour, "pad": 0.5}, "color": "black", "fontsize": 8, **AS_TYPED}
            style |= {"ha": "right" if place.leftwards else "left", "va": "bottom" if place.upwards else "top"}
            axis.text(place.x, 1 - place.y, mark.label, transform=axis.transAxes, **style)
    axis.set(xlim=(left, right), ylim=(bottom, top), xticks=[], yticks=[], aspect="equal", facecolor=BLANK)
