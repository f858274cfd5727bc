"""What a joint detector learned, drawn on Matplotlib axes: its weights, their graph, and precision against recall."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from boxwise._support.files import AnyPath, staged
from boxwise.joint.mixing import whole_image_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from boxwise.joint.model import JointDetector

LINK_THRESHOLD = 0.04
_LONGEST_NAME = 28
_LINK_COLOUR, _JOINT_COLOUR = "#2b6cb0", "#111111"
_CURVE_COLOURS = {"separate": "#2b6cb0", "candidates": "#999999"}


class KernelLink(NamedTuple):
    """The region of class `source` is used to predict class `target`; both are positions in the model's classes."""

    source: int
    target: int
    strength: float


def relative_weights(weights: np.ndarray) -> np.ndarray:
    """Return (classes, classes): each region's share of the row's weight on all regions, the whole image aside."""
    return weights[:, 1:] / weights[:, 1:].sum(axis=1, keepdims=True).clip(1e-12)


def links(weights: np.ndarray, threshold: float = LINK_THRESHOLD) -> list[KernelLink]:
    """Return the dependencies between different classes whose relative weight reaches `threshold`, strongest first."""
    relative = relative_weights(weights)
    pairs = np.argwhere((relative >= threshold) & (relative > 0) & ~np.eye(len(relative), dtype=bool)).tolist()
    found = [KernelLink(source, target, float(relative[target, source])) for target, source in pairs]
    return sorted(found, key=lambda link: -link.strength)


def short_label(name: object) -> str:
    """Return a name that fits beside an axis, without the control characters that SVG forbids."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def draw_weights(axis: "Axes", model: "JointDetector") -> None:
    """Draw the weight matrix. A weight of exactly 0 is white."""
    from matplotlib.colors import PowerNorm

    names = list(map(short_label, model.classes))
    # Own regions hold most of the weight, and would leave the rest too pale on a linear scale.
    cells = axis.pcolormesh(np.ma.masked_equal(model.weight_matrix, 0), cmap="Blues", norm=PowerNorm(0.5, 0, 1))
    style: dict[str, Any] = {"parse_math": False, "fontsize": min(9, 300 / len(names))}
    axis.set_xticks(np.arange(len(names) + 1) + 0.5, [whole_image_name(model.catalog), *names], rotation=90, **style)
    axis.set_yticks(np.arange(len(names)) + 0.5, names, **style)
    axis.set(xlabel="Region that is looked at", ylabel="Class to detect", ylim=(len(names), 0), aspect="equal")
    axis.figure.colorbar(cells, ax=axis, label="Kernel weight", shrink=0.7, ticks=[0, 0.04, 0.2, 0.5, 1])


def draw_graph(axis: "Axes", model: "JointDetector", threshold: float = LINK_THRESHOLD) -> None:
    """Draw the classes in a ring, linked ones near each other. An arrow i → j means that i is used to predict j."""
    from matplotlib.patches import FancyArrowPatch

    found = links(model.weight_matrix, threshold)
    angles = np.argsort(_ring_order(len(model.classes), found)) * 2 * np.pi / len(model.classes)
    places = np.column_stack([np.sin(angles), np.cos(angles)])
    for link in reversed(found):
        boldness = min(link.strength / 0.25, 1)
        look: dict[str, Any] = {"color": _LINK_COLOUR, "linewidth": 0.5 + 2.5 * boldness, "alpha": 0.3 + 0.7 * boldness}
        look |= {"connectionstyle": "arc3,rad=0.15", "arrowstyle": "-|>", "mutation_scale": 12, "shrinkB": 5}
        axis.add_patch(FancyArrowPatch(tuple(places[link.source]), tuple(places[link.target]), **look))
    axis.scatter(places[:, 0], places[:, 1], s=24, color=_JOINT_COLOUR, zorder=3)
    for name, (x, y) in zip(model.classes, places, strict=True):
        # Many names fit only as spokes.
        turn = np.degrees(np.arctan(y / (x or 1e-9))) if len(places) > 12 else 0
        side = "center" if abs(x) < 0.1 and not turn else "left" if x >= 0 else "right"
        style = {"ha": side, "va": "center", "rotation_mode": "anchor", "fontsize": min(9, 500 / len(places))}
        axis.text(1.08 * x, 1.08 * y, short_label(name), rotation=turn, parse_math=False, **style)  # type: ignore[arg-type]
    if not found:
        axis.text(0, 0, "No class depends on another", ha="center")
    axis.set(xlim=(-1.5, 1.5), ylim=(-1.5, 1.5), aspect="equal")
    axis.set_axis_off()


def _ring_order(count: int, found: Sequence[KernelLink]) -> np.ndarray:
    from scipy.cluster.hierarchy import leaves_list, linkage

    if count < 3:
        return np.arange(count)
    closeness = np.zeros((count, count))
    for link in found:
        closeness[link.source, link.target] = link.strength
    distances = 2 - (closeness + closeness.T)[np.triu_indices(count, 1)]
    return leaves_list(linkage(distances, "average", optimal_ordering=True))


def graph_as_dot(model: "JointDetector", threshold: float = LINK_THRESHOLD) -> str:
    """Return the dependency graph in Graphviz's language."""
    # Within a label, Graphviz reads backslash escapes and HTML entities.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    nodes = [f'  c{at} [label="{short_label(name).translate(escapes)}"];' for at, name in enumerate(model.classes)]
    edges = [
        f'  c{link.source} -> c{link.target} [label="{link.strength:.2f}"];'
        for link in links(model.weight_matrix, threshold)
    ]
    return "\n".join(["digraph dependencies {", *nodes, *edges, "}", ""])


def draw_precision_recall(axis: "Axes", curves: Mapping[str, np.ndarray]) -> None:
    """Draw each weighting's precision at even recalls from 0 to 1, such as a row of `HeldOut.precisions`."""
    others = iter([_JOINT_COLOUR, "#c05621", "#2f855a", "#805ad5", "#b7791f"])
    for name, precisions in curves.items():
        colour = _CURVE_COLOURS.get(name) or next(others, _JOINT_COLOUR)
        label = f"{name} {100 * precisions.mean():.1f}"
        axis.plot(np.linspace(0, 1, len(precisions)), precisions, color=colour, label=label)
    axis.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    axis.legend(title="AP50", fontsize=8, title_fontsize=8, frameon=False)


def save_pictures(model: "JointDetector", folder: AnyPath) -> None:
    """Write weights.svg, graph.svg, graph.dot and precision-recall.svg, of the held-out images, to a new folder."""
    from matplotlib import rc_context

    # As text, names can be searched for, and the viewer finds fonts for any script.
    with staged(folder) as draft, rc_context({"svg.fonttype": "none", "svg.hashsalt": "boxwise"}):
        draft.mkdir()
        _write_pictures(model, draft)


def _write_pictures(model: "JointDetector", folder: Path) -> None:
    from matplotlib.figure import Figure

    figures = {name: Figure((7, 7)) for name in ("weights", "graph")}
    draw_weights(figures["weights"].subplots(), model)
    draw_graph(figures["graph"].subplots(), model)
    panels = [("Mean over classes", slice(None))] + [
        (short_label(name), slice(at, at + 1)) for at, name in enumerate(model.classes)
    ]
    columns = min(4, len(panels))
    rows = -(-len(panels) // columns)
    figures["precision-recall"] = sheet = Figure((3.2 * columns, 3 * rows))
    grid = sheet.add_gridspec(rows, columns, wspace=0.3, hspace=0.4)
    for at, (title, classes) in enumerate(panels):
        axis = sheet.add_subplot(grid[at])
        draw_precision_recall(axis, {name: h.precisions[classes].mean(axis=0) for name, h in model.held_out.items()})
        axis.set_title(title, parse_math=False, fontsize=10)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for name, figure in figures.items():
            figure.savefig(folder / f"{name}.svg", bbox_inches="tight", metadata={"Date": None})
    (folder / "graph.dot").write_text(graph_as_dot(model), encoding="utf-8")
