"""The user's options for reading, and their effect on boxes that have just been read."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from inspect import Parameter
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.files import AnyPath
from boxwise._support.reading_options import ReadingOptions
from boxwise._support.settings import setting
from boxwise._support.text import some
from boxwise.data.classes import match_class_names, positions_in
from boxwise.data.conventions import Boxes, in_pixels
from boxwise.data.detections import Catalog, Detections, ReadWith, Renaming
from boxwise.data.timeline import frame_counting, is_numbered, renumbered, split_key
from boxwise.formats.listing import read_names
from boxwise.formats.reading import Hints, failures_worded
from boxwise.formats.reference import Reference, has_split, read_reference
from boxwise.pairing.coco_classes import KNOWN_LISTS
from boxwise.pairing.images import usual_lookup
from boxwise.pairing.moving import with_sizes

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Options(ReadingOptions):
    """The keywords of `read_detections` and `read_pair`. One object can prepare many batches."""

    linking: bool = field(
        default=False, metadata={"help": "Accept class ids that are not the truth's, since links will be learned."}
    )

    def __post_init__(self) -> None:
        if self.extra_images not in (None, "ignore", "empty"):
            raise BoxwiseError(f"{setting('extra_images')} is {self.extra_images!r}. Choose ignore or empty.")
        for keyword in ("pixels_from", "truth_pixels_from"):
            if getattr(self, keyword) not in (None, 0, 1):
                raise BoxwiseError(f"{setting(keyword)} is {getattr(self, keyword)!r}. Choose 0 or 1.")

    @property
    def hints(self) -> Hints:
        """What a reader of detections needs."""
        return Hints(True, self.split, self.box_format, self.format, self.pixels_from)

    @property
    def truth_hints(self) -> Hints:
        return Hints(False, self.split, None, self.truth_format, self.truth_pixels_from, self.images_have_split)

    @cached_property
    def images_have_split(self) -> bool:
        """Whether `split` chooses among `images`, so that the truth need have no splits."""
        return self.images is not None and self.split is not None and has_split(Path(self.images), self.split)

    @cached_property
    def _reference(self) -> Reference | None:
        return None if self.images is None else read_reference(self.images, self.split)

    @cached_property
    def _names(self) -> Catalog | None:
        return None if self.class_names is None else class_list(self.class_names)

    def prepare(self, boxes: Boxes, own_class_ids: bool = False) -> Boxes:
        """Apply every option, and scale normalised boxes to pixels if all their images' sizes are then known.

        With `own_class_ids`, the classes do not take the ids of a COCO file given as `images`.
        """
        if self.image_offset is not None:
            boxes = replace(boxes, images=_shifted_images(boxes.images, self.image_offset, boxes.source))
        if self.class_offset:
            boxes = replace(
                boxes, classes=_shifted(boxes.classes, self.class_offset, setting("class_offset"), boxes.source)
            )
        boxes = self.named(boxes)
        if self.class_map or self.class_offset:
            changes = {str(old): str(new) for old, new in (self.class_map or {}).items()}
            boxes = _renamed(boxes, changes, self.class_offset or 0)
        if isinstance(boxes, Detections) and (read_with := self._read_with(boxes.source)):
            boxes = replace(boxes, read_with=read_with)
        if self._reference is not None and self._reference.classes is not None:
            boxes = _with_image_ids(boxes, self._reference, self.extra_images == "ignore")
        return self.sized(boxes if own_class_ids else self.numbered(boxes))

    def _read_with(self, source: str) -> ReadWith | None:
        given = {name: getattr(self, name) for name in ("box_format", "format", "pixels_from")}
        layout = {name: value for name, value in given.items() if value is not None}
        size = None if self.image_size is None else tuple(np.ravel(self.image_size).tolist())
        suffix = file_suffix(source.removesuffix(" (sampled)"))
        return ReadWith(layout, suffix, size, self._names is not None) if layout or size or self._names else None

    def numbered(self, boxes: Boxes) -> Boxes:
        """Give the classes the ids of a COCO file given as `images`."""
        known = self._reference and self._reference.classes
        return _with_class_ids(boxes, known) if known else boxes

    def named(self, boxes: Boxes) -> Boxes:
        """Apply `class_names`."""
        return boxes if self._names is None else _named(boxes, self._names)

    def sized(self, boxes: Boxes) -> Boxes:
        """Fill in unknown image sizes."""
        if (reference := self._reference) is not None and not boxes.sizes.all():
            where = usual_lookup(boxes.images, reference.images, boxes.source, reference.source).places(boxes.images)
            if where.max(initial=0 if not len(boxes) else -1) < 0:
                raise _not_listed(boxes, np.arange(len(where)), reference)
            wanted = np.flatnonzero((where >= 0) & ~boxes.sizes.all(axis=1))
            boxes = with_sizes(boxes, wanted, reference.sizes_at(where[wanted]))
        if self.image_size is not None:
            if np.shape(self.image_size) != (2,) or min(self.image_size) <= 0:
                raise BoxwiseError(f"image_size is {self.image_size}. Give a width and a height above 0.")
            every = np.arange(len(boxes.images))
            boxes = with_sizes(boxes, every, np.tile(self.image_size, (len(every), 1)))
        return in_pixels(boxes) if boxes.normalised and boxes.sizes[boxes.counts > 0].all() else boxes


def shows_options(function: Function, only: Sequence[str] = ()) -> Function:
    """Put the fields of `Options` in place of `**options`, in the signature and the help that users see."""
    signature, shown = inspect.signature(function), [each for each in fields(Options) if not only or each.name in only]
    own = [given for given in signature.parameters.values() if given.kind != given.VAR_KEYWORD]
    added = [Parameter(each.name, Parameter.KEYWORD_ONLY, default=each.default, annotation=each.type) for each in shown]
    function.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
    described = "".join(f"\n    {each.name}: {each.metadata['help']}" for each in shown)
    function.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:{described}"
    return function


def file_suffix(path: AnyPath) -> str:
    """A folder has none, whatever its name."""
    return "" if os.path.isdir(path) else Path(path).suffix.lower()


def _shifted(catalog: Catalog, offset: int, option: str, source: str) -> Catalog:
    if catalog.ids is None or abs(offset) > 2**60:
        raise BoxwiseError(
            f"{option} is {offset}, which cannot be added to {some(catalog.keys)} of {source}. Leave it out."
        )
    return Catalog(tuple(key + offset for key in catalog.ids), catalog.names)


def _shifted_images(images: Catalog, offset: int, source: str) -> Catalog:
    """Add to the images' ids or, where frames have names, to the numbers in those."""
    names, frames = images.names or (), frame_counting(images)
    if offset and names and (frames or images.ids is None) and all(map(is_numbered, names)):
        if min(split_key(name)[1] for name in names) + offset < 0:
            raise BoxwiseError(f"{setting('image_offset')} is {offset}, which puts frames of {source} before 0.")
        ids = images.ids and tuple(key + offset for key in images.ids)
        images = Catalog(ids, tuple(renumbered(name, offset) for name in names))
    elif offset:
        images = _shifted(images, offset, setting("image_offset"), source)
    return replace(images, frames=frames, shifted=True)


def class_list(given: Any) -> Catalog:
    if isinstance(given, Mapping):
        return Catalog(tuple(map(int, given)), tuple(map(str, given.values())))
    if not isinstance(given, str) and not hasattr(given, "__fspath__"):
        return Catalog(tuple(range(len(given))), tuple(map(str, given)))
    if given in KNOWN_LISTS:
        return KNOWN_LISTS[given]
    from boxwise.formats import coco, yolo_set

    path = Path(given)
    with failures_worded(path):
        if path.suffix.lower() in (".yaml", ".yml"):
            classes = yolo_set.DataSet(path).classes
        else:
            classes = coco.read_lists(path)[2] if path.suffix.lower() == ".json" else read_names(path)
    if not classes or classes.ids is None or classes.names is None:
        raise BoxwiseError(f"{path} names no class ids. Give a data.yaml, a COCO file, or one class name a line.")
    return classes


def _named(boxes: Boxes, names: Catalog) -> Boxes:
    ids, known = boxes.classes.ids, names.ids or (0,)
    if ids is None:
        raise BoxwiseError(
            f"{boxes.source} has class names, not ids. Use {setting('class_map')} in place of {setting('class_names')}."
        )
    used = [ids[at] for at in np.flatnonzero(np.bincount(boxes.labels))]
    if outside := [key for key in used if not min(known) <= key <= max(known)]:
        raise BoxwiseError(
            f"{boxes.source} has the class id {outside[0]}, but the names given are for {min(known)} to {max(known)}. "
            f"Give the detector's own names, or correct the ids with {setting('class_offset')}."
        )
    # A detector trained on COCO's 91 ids now and then predicts one of the gaps.
    gaps = tuple(sorted(set(used) - set(known)))
    classes = Catalog((names.ids or ()) + gaps, (names.names or ()) + tuple(map(str, gaps)))
    return replace(boxes, classes=classes, labels=positions_in(ids, classes.ids or ())[boxes.labels])


def _renamed(boxes: Boxes, changes: dict[str, str], offset: int) -> Boxes:
    """Classes that come to share a name are merged, under the first one's id. `offset` has been added to the ids."""
    old = boxes.classes
    ids = old.ids or [None] * len(old)
    keys = [
        changes.get(str(key), changes.get(str(number), str(key))) for key, number in zip(old.keys, ids, strict=True)
    ]
    if len(boxes) and (unused := sorted(changes.keys() - set(map(str, (*old.keys, *ids))))):
        warn(f"{setting('class_map')} names {some(unused)}, which {boxes.source} does not have.")
    first = dict(zip(keys[::-1], ids[::-1], strict=True))
    distinct = list(dict.fromkeys(keys))
    if old.names is None and all(key.removeprefix("-").isdecimal() and len(key) < 18 for key in distinct):
        classes = Catalog(tuple(map(int, distinct)))
    else:
        classes = Catalog(old.ids and tuple(first[key] or 0 for key in distinct), tuple(distinct))
    places = positions_in(keys, distinct)
    mapped = [at for at, *both in zip(places.tolist(), old.keys, ids, strict=True) if changes.keys() & map(str, both)]
    original = Catalog(old.ids and tuple(key - offset for key in old.ids), old.names)
    renaming = Renaming(classes, original, tuple(places.tolist()), tuple(mapped))
    return replace(boxes, classes=classes, renaming=renaming, labels=places[boxes.labels])


def _not_listed(boxes: Boxes, images: np.ndarray, reference: Reference) -> BoxwiseError:
    return BoxwiseError(
        f"{len(images):,} images of {boxes.source} ({some(boxes.images.take(images[:5]).keys)}) are not in "
        f"{reference.source} ({some(reference.images.keys)}). Give the right {setting('images')} and "
        f"{setting('split')} or, to leave some out, {setting('extra_images', 'ignore')}."
    )


def _with_image_ids(boxes: Boxes, reference: Reference, ignore_extra: bool) -> Boxes:
    where = usual_lookup(boxes.images, reference.images, boxes.source, reference.source).places(boxes.images)
    strangers = np.flatnonzero((where < 0) & (boxes.counts > 0))
    if len(strangers) and (not ignore_extra or where.max() < 0):
        raise _not_listed(boxes, strangers, reference)
    if where.min(initial=0) < 0:
        boxes, where = boxes.take_images(np.flatnonzero(where >= 0)), where[where >= 0]
    listed, text_ids = reference.images.take(where), reference.images.text_ids
    images = Catalog(listed.ids, listed.names or boxes.images.names, text_ids and tuple(text_ids[at] for at in where))
    return replace(boxes, images=images)


def _with_class_ids(boxes: Boxes, known: Catalog) -> Boxes:
    """Give named classes the ids of their namesakes, and the others ids that are free."""
    if boxes.classes.names is None or not known.names or not known.ids:
        return boxes
    places = match_class_names(boxes.classes.names, known.names).tolist()
    free = count(max(known.ids) + 1)
    ids = tuple(known.ids[at] if at >= 0 else next(free) for at in places)
    return boxes.respelled(Catalog(ids, boxes.classes.names))
