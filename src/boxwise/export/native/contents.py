"""What a library has built in: the model, how to read the detector's tensors, and how much room it may need."""

from typing import Any, NamedTuple

import numpy as np

from boxwise._jit.values import WIDTH
from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting
from boxwise.adapters.choosing import Chooser
from boxwise.adapters.decoding import MAX_RAW_BOXES
from boxwise.adapters.onnx.detector import Detector
from boxwise.data.classes import id_table
from boxwise.data.origin import WHOLE
from boxwise.export.feeds import labels_by_source
from boxwise.export.native.entries import BuiltIn, TableStart, Tensors
from boxwise.export.native.video import Following
from boxwise.runtime.calibration import Cut
from boxwise.runtime.fitted import Fitted
from boxwise.runtime.hand_made import HandMade
from boxwise.runtime.learned.network import Network
from boxwise.runtime.learned.weights import Weights
from boxwise.runtime.link_table import INFORMS
from boxwise.runtime.search import STATE_ROWS
from boxwise.runtime.video.stage import Tracker
from boxwise.runtime.video.state import VIEW_ROWS, State

_INT32_IDS = range(-(2**31), 2**31)
# Beside the networks' tables, for a raw box and for a proposal: its copies, indexes, sorts, views and rules.
_BYTES_PER_BOX, _BYTES_PER_PROPOSAL = 400, 1200
_BYTES_PER_LINK, _FIXED_BYTES = 32, 1 << 16
# Beside the rescorer's tables, for a column of a video's frame: its candidate links, indexes, sorts and copies.
_BYTES_PER_COLUMN = 600


class Contents(NamedTuple):
    """`names` are those of the ids that come out. A workspace needs `fixed_bytes`, and `bytes_per_box` for each.

    In a video, `feed` takes the place of the model's cut.
    """

    model: BuiltIn
    feed: Cut
    video: Following
    tensors: Tensors | None
    tensor_names: list[str]
    names: dict[int, str]
    fixed_bytes: int
    bytes_per_box: int

    def workspace_size(self, count: int) -> int:
        return self.fixed_bytes + self.bytes_per_box * count


def contents_of(
    model: Fitted,
    keeping: dict[str, Any],
    lookahead: int,
    carry: bool,
    detector: "Detector | None",
    chooser: Chooser | None,
    pointer_bytes: int,
) -> Contents:
    """With a `detector`, classes go in and out as its `chooser` numbers them."""
    if not isinstance(model.scorer, Weights | HandMade):
        raise BoxwiseError("The max-margin model has no C library. Export it to ONNX, or fit the default model.")
    tables, sources = labels_by_source(model), model.sources
    known = {key * len(tables) + at: label for at, table in enumerate(tables) for key, label in table.items()}
    intake = model.intake._replace(ids=id_table(list(known), np.array(list(known.values()))))
    # No one source's ids would do for the answer.
    outputs, names = (
        np.array(model.catalog.numbers if model.links or len(tables) > 1 else (), np.int64),
        model.catalog.by_number,
    )
    tensors, tensor_names = None, list[str]()
    if detector and chooser:
        if len(tables) > 1:
            raise BoxwiseError(f"The model merges several detectors. Export it without {setting('detector')}.")
        intake, outputs = intake._replace(ids=chooser.ids.table, doubts=False), chooser.ids.outputs
        names = chooser.names or chooser.classes.by_number
        tensors, tensor_names = _tensors_of(detector, pointer_bytes)
    if not all(key in _INT32_IDS for key in (*names, *(key for table in tables for key in table))):
        raise BoxwiseError("A class id needs more than the library's 32 bits. Fit the model with smaller ids.")

    table = model.links.table
    most_links, most_proposals = (
        int(np.bincount(each).max(initial=1)) for each in (table.detected, table.detected[table.roles != INFORMS])
    )
    whole = sources.names.index(WHOLE) if WHOLE in sources.names else -1
    tiled = sum(1 << sources.names.index(name) for name in sources.tiled)
    merging = len(sources.names), whole, tiled, sources.windows, len(tables) > 1
    built_in = BuiltIn(model.stages, intake, model.cut(**keeping), *merging, outputs, most_proposals)
    per_proposal = _BYTES_PER_PROPOSAL + (_network_bytes(model.scorer) if isinstance(model.scorer, Weights) else 0)
    per_box = _BYTES_PER_BOX + _BYTES_PER_LINK * most_links + per_proposal * most_proposals
    fixed = _FIXED_BYTES + 8 * len(model.catalog) + WIDTH * per_box + _BYTES_PER_BOX * MAX_RAW_BOXES * bool(detector)
    feed, tracker = model.video_stages(lookahead, carry, **keeping)
    return Contents(built_in, feed, _following(tracker, lookahead), tensors, tensor_names, names, fixed, per_box)


def _following(tracker: Tracker, lookahead: int) -> Following:
    state, rescorer = State.new(lookahead, 1), tracker.rescorer
    per_box = state.marks.nbytes + state.tables.nbytes + _BYTES_PER_COLUMN
    if rescorer:
        per_box += 4 * VIEW_ROWS + _sample_bytes(rescorer.scorer) + 4 * _sample_bytes(rescorer.refiner)
    return Following(tracker, len(state.scenes), _FIXED_BYTES + state.scenes.nbytes, per_box)


def _sample_bytes(network: Network) -> int:
    """Return what one sample's inputs, hidden units and outputs take."""
    return 4 * (len(network.hidden_weights) + sum(network.output_weights.shape))


def _network_bytes(weights: Weights) -> int:
    """Return what the features and the networks take for one candidate."""
    declared = weights.declared
    refiner, scorer = (sum(network.output_weights.shape) for network in (weights.refiner, weights.scorer))
    edges = 4 * (len(declared.edge_inputs) + refiner)
    return 4 * (len(declared.reductions) + edges + len(declared.evidence) + scorer + STATE_ROWS)


def _tensors_of(detector: "Detector", pointer_bytes: int) -> tuple[Tensors, list[str]]:
    """Find where the layout reads, by letting it read tensors in which each item is its own number."""
    blank, layout = detector.on_blank(detector.input_size), detector.output_layout
    starts = np.cumsum([0, *(output.size for output in blank.values())])
    numbered = {name: np.arange(*starts[at : at + 2]).reshape(blank[name].shape) for at, name in enumerate(blank)}
    proposals, widths, places = layout.read(numbered), dict[str, tuple[int, bool]](), []
    rows = len(proposals.boxes)
    for table in proposals.tables:
        if table is None:
            places.append(TableStart(-1, 0))
            continue
        at = int(np.searchsorted(starts, table.flat[0], "right")) - 1
        name, first = list(blank)[at], table.strides[0] == table.itemsize
        widths[name] = blank[name].size // rows, first
        places.append(TableStart(list(widths).index(name), int(table.flat[0] - starts[at]) // (rows if first else 1)))
    shapes, needed_rows = np.array(list(widths.values()), np.int64), rows if proposals.grid else 0
    reading = needed_rows, layout.classes, layout.in_shares, pointer_bytes // 4
    return Tensors(proposals.form, shapes, tuple(places), *reading), list(widths)
