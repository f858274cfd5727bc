"""Several sets of boxes as one: several detectors' on the same images, or the parts of one set on different images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting
from boxwise._support.text import some
from boxwise.data.classes import match_class_names, positions_in
from boxwise.data.conventions import Boxes, in_pixels
from boxwise.data.detections import BoxSet, Catalog, Detections, ReadWith, Renaming, offsets_of
from boxwise.data.origin import Origin
from boxwise.data.sources import (
    EVERYWHERE,
    SOURCE,
    WINDOW,
    differs_within_images,
    source_column,
    sources_of,
    window_columns,
    windows_of,
)
from boxwise.pairing.images import usual_lookup


def join_sources(parts: Mapping[str, Detections]) -> Detections:
    """Join detections of the same images, with each key as the source of its boxes.

    Images and classes are matched by name, or else by id. Each part may have its own classes and scale of scores.
    """
    if not parts or not all(isinstance(part, Detections) for part in parts.values()):
        raise BoxwiseError("Give a map from each source's name to its Detections.")
    found = list(parts.values())
    images, places = _joined_images(found)
    sizes = np.zeros((len(images), 2), np.float32)
    for part, where in zip(found[::-1], places[::-1], strict=True):
        sizes[where[part.sizes.all(axis=1)]] = part.sizes[part.sizes.all(axis=1)]
    if not all(part.normalised for part in found):
        found = [in_pixels(replace(part, sizes=sizes[where])) for part, where in zip(found, places, strict=True)]
    classes, labels = _joined_classes(found)
    names: list[str] = []
    numberings: dict[str, dict[str, str]] = {}
    index = []
    for name, part, where in zip(map(str, parts), found, labels, strict=True):
        own = sources_of(part)
        nested = own.index is not None and differs_within_images(part, own.index)
        index.append(len(names) + (own.index if nested else np.zeros(len(part), np.int32)))  # type: ignore[operator]
        added = [f"{name}:{view}" if len(found) > 1 else view for view in own.names] if nested else [name]
        names += added
        if classes.ids is None and (numbering := _numbering(part, np.take(classes.keys, where).tolist())):
            numberings |= dict.fromkeys(added, numbering)
    if len(set(names)) < len(names):
        raise BoxwiseError(f"Two of the sources {some(names, 8)} have one name. Give each its own.")
    around = {name: join_parts(part.context) for name, part in parts.items() if part.context}
    extras = {SOURCE: source_column(names, np.concatenate(index))} | _joined_windows(found)
    return Detections.from_rows(
        np.concatenate([where[part.image_index] for part, where in zip(found, places, strict=True)]),
        boxes=np.concatenate([part.boxes for part in found]),
        scores=np.concatenate([part.scores for part in found]),
        labels=np.concatenate([where[part.labels] for part, where in zip(found, labels, strict=True)]),
        images=images,
        classes=classes,
        sizes=sizes,
        extras=extras | _shared_extras(found, SOURCE, *WINDOW),
        normalised=found[0].normalised,
        source=" + ".join(part.source for part in found),
        origin=Origin(
            sources=tuple((str(name), part.origin) for name, part in parts.items() if part.origin != Origin())
        ),
        numberings=numberings,
        context=(join_sources(around),) if len(around) == len(parts) else (),
        renaming=found[0].renaming if all(part.renaming == found[0].renaming for part in found) else None,
        read_with=found[0].read_with if len({part.read_with for part in found}) == 1 else ReadWith(),
    )


def join_parts(parts: Sequence[Boxes]) -> Boxes:
    """Join labels, or one detector's boxes, of different images. Classes are matched by name, or else by id."""
    first = parts[0]
    for part in parts[1:]:
        _refuse_unlike_part(part, first)
    if not all(part.normalised for part in parts):
        parts = list(map(in_pixels, parts))
    classes, places = _joined_classes(parts)
    own = ("scores",) if isinstance(first, Detections) else ("ignored", "areas")
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in ("boxes", "sizes", *own)
    }
    return replace(
        parts[0],
        **columns,
        labels=np.concatenate([where[part.labels] for part, where in zip(parts, places, strict=True)]),
        offsets=offsets_of(np.concatenate([part.counts for part in parts])),
        images=_all_images(parts),
        classes=first.classes if all(part.classes == first.classes for part in parts) else classes,
        extras=_shared_extras(parts),
        source=" + ".join(part.source for part in parts),
    )


def _refuse_unlike_part(part: BoxSet, first: BoxSet) -> None:
    if type(part) is not type(first):
        raise BoxwiseError(f"Only one of {first.source} and {part.source} has scores. Give detections, then the truth.")
    for kind in ("images", "classes"):
        ours, theirs = getattr(part, kind), getattr(first, kind)
        if len(ours) and len(theirs) and (ours.names is None) != (theirs.names is None):
            raise BoxwiseError(
                f"Only one of {first.source} and {part.source} has names for its {kind}. "
                "Give the other names too, with boxwise convert."
            )
    if isinstance(part, Detections) and isinstance(first, Detections) and part.origin.differences(first.origin):
        raise BoxwiseError(f"{first.source} and {part.source} are of different detectors. Run one on all the images.")


def _all_images(parts: Sequence[BoxSet]) -> Catalog:
    """Each export numbers its images anew, so named images keep their ids only if no two share one."""
    owners: dict[str | int, BoxSet] = {}
    for part in parts:
        if twice := [key for key in part.images.keys if key in owners]:
            raise BoxwiseError(
                f"{owners[twice[0]].source} and {part.source} both have the images {some(twice)}. "
                "Keep each image in one file, and give different images different names."
            )
        owners |= dict.fromkeys(part.images.keys, part)
    ids, names = ([key for part in parts for key in getattr(part.images, kind) or ()] for kind in ("ids", "names"))
    mentioned = any(part.images.mentioned for part in parts)
    distinct = len(set(ids)) == sum(len(part.images) for part in parts)
    frames = parts[0].images.frames if len({part.images.frames for part in parts}) == 1 else ""
    return Catalog(tuple(ids) if distinct else None, tuple(names) or None, mentioned=mentioned, frames=frames)


def _joined_images(found: Sequence[Detections]) -> tuple[Catalog, list[np.ndarray]]:
    """Return all the images, and where each part's are among them."""
    first = max(found, key=lambda part: len(part.images))
    images, places = first.images, []
    for part in found:
        where = usual_lookup(part.images, images, part.source, first.source).places(part.images)
        if len(where) and where.max() < 0:
            raise BoxwiseError(
                f"No image of {part.source} ({some(part.images.keys)}) is in {first.source} ({some(images.keys)}). "
                f"Sources must be of the same images. For ids without names, give {setting('images')} their COCO file."
            )
        if len(added := np.flatnonzero(where < 0)):
            new, where[added] = part.images.take(added), len(images) + np.arange(len(added))
            ids = images.ids + new.ids if images.ids and new.ids and set(images.ids).isdisjoint(new.ids) else None
            names = None if ids and not images.names else tuple(map(str, (*images.keys, *new.keys)))
            images = Catalog(ids, names)
        places.append(where)
    return images, places


def _joined_classes(parts: Sequence[BoxSet]) -> tuple[Catalog, list[np.ndarray]]:
    """Return all the classes, and where each part's are among them. They keep ids that all parts agree on."""
    catalogs, first = [part.classes for part in parts], parts[0].classes
    if first.ids and all(part.classes == first and part.renaming == parts[0].renaming for part in parts):
        return Catalog(first.ids, first.names), [np.arange(len(first))] * len(parts)
    if not any(catalog.names for catalog in catalogs):
        ids = sorted({key for catalog in catalogs for key in catalog.ids or ()})
        return Catalog(tuple(ids)), [positions_in(catalog.ids or (), ids) for catalog in catalogs]
    names: list[str] = []
    places, pairs = [], set()
    for catalog in catalogs:
        keys = list(map(str, catalog.keys))
        where = match_class_names(keys, names)
        added = np.flatnonzero(where < 0)
        where[added] = len(names) + np.arange(len(added))
        names += [keys[at] for at in added]
        places.append(where)
        pairs |= set(zip(where.tolist(), catalog.ids or [None] * len(keys), strict=True))
    distinct = {key for _, key in pairs} - {None}
    agreed = len(pairs) == len(distinct) == len(names) and not any(part.renaming for part in parts)
    return Catalog(tuple(key or 0 for _, key in sorted(pairs)) if agreed else None, tuple(names)), places


def _numbering(found: Detections, joined_names: list[str]) -> dict[str, str]:
    """Map each id and name that a source's own files use to the name among the joined classes, where that differs."""
    own = found.renaming or Renaming(found.classes, found.classes, tuple(range(len(found.classes))))
    spellings = (
        zip(map(str, keys), own.places, strict=True) for keys in (own.original.ids, own.original.names) if keys
    )
    return {key: joined_names[at] for pairs in spellings for key, at in pairs if key != joined_names[at]}


def _joined_windows(found: Sequence[Detections]) -> dict[str, np.ndarray]:
    windows = [windows_of(part) for part in found]
    if all(each is None for each in windows):
        return {}
    whole = (np.broadcast_to(EVERYWHERE, (len(part), 4)) for part in found)
    return window_columns(np.concatenate([b if a is None else a for a, b in zip(windows, whole, strict=True)]))


def _shared_extras(found: Sequence[BoxSet], *apart_from: str) -> dict[str, Any]:
    """Join the plain columns that every part has."""
    names = [name for name in found[0].extras if name not in apart_from]
    shared = {name: [part.extras.get(name) for part in found] for name in names}
    arrays = {
        name: list(map(np.asarray, columns))
        for name, columns in shared.items()
        if all(hasattr(column, "__array__") for column in columns)
    }
    return {name: np.concatenate(each) for name, each in arrays.items() if len({a.shape[1:] for a in each}) == 1}
