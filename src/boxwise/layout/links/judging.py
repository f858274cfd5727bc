"""Bringing a model's boxes and a truth to the same classes, whether or not the model has links."""

import copy
from dataclasses import replace

import numpy as np

from boxwise.data.batch import Batch
from boxwise.data.detections import Catalog, Detections
from boxwise.data.scales import Squash
from boxwise.layout.base import LayoutModel
from boxwise.layout.classes import ClassMap


def in_classes(kept: Detections, classes: Catalog) -> Detections:
    """Return the boxes of these classes, labelled by them. Classes go by name, or else by id."""
    if kept.classes == classes:
        return replace(kept, classes=classes)
    labels = ClassMap(classes).of_catalog(kept.classes)[kept.labels]
    rows = np.flatnonzero(labels < len(classes))
    return kept.take(rows, labels=labels[rows], classes=classes)


def past_links(model: LayoutModel, found: Detections) -> tuple[LayoutModel, Detections]:
    """Return the stages of a model that follow its links, as a model, and the proposals that they get."""
    if model.links is None:
        return model, found
    settled = model.sources.settled(found)
    proposals, rows = model.links.propose(Batch.of(settled, model.labels_of(settled)))
    rest = copy.copy(model)
    rest.links, rest.squash, rest.sources = None, Squash(), model.sources.unscaled()
    rest._adopt(model.rules)
    return rest, model.links.answer(settled, rows, proposals.labels, scores=proposals.scores)
