"""The two data types. Each holds a whole data set as flat arrays, with one offset per image."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from dataclasses import fields as dataclass_fields
from typing import Any, ClassVar, Self

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.data.origin import Origin

MAX_BOXES_PER_IMAGE = 10_000_000
MAX_CLASSES = 100_000
# Far beyond any image, and small enough that areas stay finite in float32.
MAX_COORDINATE = 1e12


@dataclass(frozen=True)
class Catalog:
    """What a file calls its images, or its classes: ids, names or both, in one order.

    The other attributes say what kind of file listed them. They play no part in equality, and `take` drops them.

    Attributes:
        text_ids: a COCO file's image ids, where some are text.
        listed: the images are the list of a whole COCO data set.
        mentioned: images are known only through their boxes, so one without objects looks like one without labels.
        counted_from: class ids only count the classes from this number, as YOLO's do, and say nothing of other files.
        stand_in: the one class stands in for a file that has none.
        frames: the images are frames of video, which their format counts in this way: see `data.timeline`.
        shifted: the user gave the images' numbers an offset, so they hold as they stand.
    """

    ids: tuple[int, ...] | None = None
    names: tuple[str, ...] | None = None
    text_ids: tuple[int | str, ...] | None = field(default=None, compare=False, repr=False)
    listed: bool = field(default=False, compare=False, repr=False)
    mentioned: bool = field(default=False, compare=False, repr=False)
    counted_from: int | None = field(default=None, compare=False, repr=False)
    stand_in: bool = field(default=False, compare=False, repr=False)
    frames: str = field(default="", compare=False, repr=False)
    shifted: bool = field(default=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("ids", "names"):
            if (keys := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(keys.tolist() if hasattr(keys, "tolist") else keys))
        if self.ids is not None and self.names is not None and len(self.ids) != len(self.names):
            raise BoxwiseError(f"There are {len(self.ids)} ids but {len(self.names)} names. Give one of each.")

    @classmethod
    def of(cls, keys: Any) -> tuple["Catalog", np.ndarray]:
        """Return the sorted catalog of some integer ids or names, and each key's position in it."""
        distinct, positions = np.unique(typed_keys(np.asarray(keys)), return_inverse=True)
        if distinct.dtype.kind in "iu" or (distinct.dtype.kind == "f" and np.all(distinct % 1 == 0)):
            return cls(ids=tuple(distinct.astype(np.int64).tolist())), positions
        return cls(names=tuple(map(str, distinct))), positions

    @property
    def keys(self) -> tuple[str, ...] | tuple[int, ...]:
        """What to show a user: the names, or else the ids."""
        return self.names if self.names is not None else self.ids or ()

    @property
    def numbers(self) -> Sequence[int]:
        """The ids, or else the positions."""
        return range(len(self)) if self.ids is None else self.ids

    @property
    def by_number(self) -> dict[int, str]:
        """What to call each of the `numbers`."""
        return dict(zip(self.numbers, map(str, self.keys), strict=True))

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, positions: Sequence[int] | np.ndarray) -> "Catalog":
        chosen = np.asarray(positions).tolist()
        return Catalog(
            None if self.ids is None else tuple(self.ids[at] for at in chosen),
            None if self.names is None else tuple(self.names[at] for at in chosen),
        )


def typed_keys(keys: np.ndarray) -> np.ndarray:
    """Return ids as numbers and names as text, also from bytes or from an array of objects, as pandas makes them."""
    if keys.dtype == object:
        items = keys.ravel().tolist()
        if odd := [at for at, key in enumerate(items) if not isinstance(key, str | bytes) and not _is_number(key)]:
            raise BoxwiseError(f"Row {odd[0]} has {items[odd[0]]!r} for its class or image. Give an id or a name.")
        keys = np.array(items).reshape(keys.shape)
    return np.char.decode(keys, errors="replace") if keys.dtype.kind == "S" else keys


def _is_number(key: Any) -> bool:
    return hasattr(key, "__float__") and np.ndim(key) == 0 and float(key) == float(key)


def _positions(chosen: Any, count: int, what: str) -> np.ndarray:
    """Return int64 positions from a mask, or from indices, which count from the end where negative."""
    chosen = np.asarray(chosen)
    if chosen.dtype == bool and chosen.shape == (count,):
        return np.flatnonzero(chosen)
    if chosen.ndim == 1 and not chosen.size:
        return np.empty(0, np.int64)
    if (
        chosen.ndim != 1
        or chosen.dtype.kind not in "iu"
        or not -count <= (lowest := chosen.min()) <= chosen.max() < count
    ):
        raise BoxwiseError(f"There are {count:,} {what}. Choose them by a mask of that length, or by their indices.")
    return chosen.astype(np.int64, copy=False) if lowest >= 0 else chosen.astype(np.int64) % count


@dataclass(frozen=True)
class Renaming:
    """How a user's options made `classes` of a file's `original` ones: each one's place, and the places mapped to."""

    classes: Catalog
    original: Catalog
    places: tuple[int, ...]
    mapped: tuple[int, ...] = ()


@dataclass(frozen=True)
class Pairing:
    """What `pair` made `classes` of: the detected ones, which come first, and the labelled ones, with their places.

    Attributes:
        objection: why the two cannot be compared as they are. Only a fit, which learns links, may go on.
        doubt: what to warn of in that comparison.
    """

    classes: Catalog
    detected: Catalog
    labelled: Catalog
    places: tuple[int, ...]
    objection: str = ""
    doubt: str = ""


@dataclass(frozen=True)
class ReadWith:
    """The reading options that describe a detector's files, and so hold for its next ones.

    Attributes:
        layout: `box_format`, `format` and `pixels_from`, which hold for files of this `suffix`.
        class_names: whether the classes got their names from an option.
    """

    layout: dict[str, str | int] = field(default_factory=dict, hash=False)
    suffix: str = ""
    image_size: tuple[float, float] | None = None
    class_names: bool = False


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """Turn the count of boxes in each image into offsets."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BoxSet:
    """What `Detections` and `Truth` share. The constructor checks all that kernels rely on.

    Attributes:
        boxes: (boxes, 4) float32 `x1 y1 x2 y2`, in continuous pixels.
        labels: (boxes,) int32 positions in `classes`.
        offsets: (images + 1,) int64. Image `i` has the rows `offsets[i]:offsets[i + 1]`.
        sizes: (images, 2) float32 width and height, 0 where unknown.
        extras: further columns, each with one item per box, which follow their boxes.
        normalised: the boxes are shares of an image size that is not known yet.
        counting: how a VOC or MOT file was taken to count pixels: "from 0", "from 1" or "assumed from 1".
        source: what to call this data in messages, usually its path.
        renaming, pairing: how `classes` came about, if by options or by `pair`. With other classes, each is dropped.
    """

    boxes: np.ndarray
    labels: np.ndarray
    offsets: np.ndarray
    images: Catalog
    classes: Catalog
    sizes: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    extras: dict[str, Any] = field(default_factory=dict)
    normalised: bool = False
    counting: str = ""
    source: str = "the boxes"
    renaming: Renaming | None = None
    pairing: Pairing | None = None

    _COLUMNS: ClassVar[dict[str, type]] = {"boxes": np.float32, "labels": np.int32}

    def __post_init__(self) -> None:
        for name in ("renaming", "pairing"):
            if (record := getattr(self, name)) and record.classes != self.classes:
                object.__setattr__(self, name, None)
        if not np.size(self.sizes):
            object.__setattr__(self, "sizes", np.zeros((len(self.images), 2)))
        if not np.size(self.boxes):
            object.__setattr__(self, "boxes", np.empty((0, 4)))
        for name, dtype in {**self._COLUMNS, "offsets": np.int64, "sizes": np.float32}.items():
            try:
                # Read-only arrays would make Numba compile every kernel a second time.
                with np.errstate(over="ignore"):
                    object.__setattr__(self, name, np.require(getattr(self, name), dtype, ["C", "A", "W", "E"]))
            except (TypeError, ValueError, OverflowError) as error:
                raise BoxwiseError(f"{self.source}: {name} must be numbers ({error}).") from error
        self._check_shapes()
        self._check_values()

    def _check_shapes(self) -> None:
        if self.boxes.ndim != 2 or self.boxes.shape[1] != 4:
            raise BoxwiseError(f"{self.source}: boxes have shape {self.boxes.shape}. Give x1 y1 x2 y2 in each row.")
        count, images = len(self), len(self.images)
        shapes = {name: getattr(self, name).shape for name in self._COLUMNS if name != "boxes"}
        for name, shape in (shapes | {name: (len(column),) for name, column in self.extras.items()}).items():
            if shape != (count,):
                raise BoxwiseError(f"{self.source}: {count} boxes, but {name} has shape {shape}. Give one per box.")
        if self.sizes.shape != (images, 2):
            raise BoxwiseError(f"{self.source}: give one width and height for each of the {images} images.")
        offsets = self.offsets
        if offsets.shape != (images + 1,) or offsets[0] or offsets[-1] != count or np.any(offsets[1:] < offsets[:-1]):
            raise BoxwiseError(f"{self.source}: offsets must rise from 0 to {count}, one per image and one more.")

    def _check_values(self) -> None:
        if len(self.classes) > MAX_CLASSES:
            raise BoxwiseError(
                f"{self.source} has {len(self.classes):,} classes; the limit is {MAX_CLASSES:,}. "
                "Check which column holds the class."
            )
        if not np.all((self.sizes >= 0) & (self.sizes <= MAX_COORDINATE)):
            raise BoxwiseError(f"{self.source}: an image size is negative or not a number. Use 0 for unknown.")
        if not len(self):
            return
        if self.counts.max() > MAX_BOXES_PER_IMAGE:
            raise BoxwiseError(
                f"{self.source}: image {self.images.keys[self.counts.argmax()]} has {self.counts.max():,} boxes; "
                f"the limit is {MAX_BOXES_PER_IMAGE:,}. Raise the detector's score threshold."
            )
        if self.labels.min() < 0 or self.labels.max() >= len(self.classes):
            raise BoxwiseError(f"{self.source}: labels must be positions in its {len(self.classes)} classes.")
        if not -MAX_COORDINATE <= self.boxes.min() <= self.boxes.max() <= MAX_COORDINATE:
            self._refuse(~(np.abs(self.boxes) <= MAX_COORDINATE).all(axis=1), "a coordinate")

    def _refuse(self, bad: np.ndarray, what: str) -> None:
        row = int(bad.argmax())
        image = self.image_index[row]
        raise BoxwiseError(
            f"{self.source}: box {row - self.offsets[image] + 1} of image {self.images.keys[image]} has {what} "
            "that is not a number or is out of range. Correct or remove that box."
        )

    @classmethod
    def from_rows(cls, image_index: np.ndarray, **fields: Any) -> Self:
        """Build from boxes in any order. `image_index` is each box's position in `images`."""
        image_index = np.asarray(image_index, np.int64)
        if len(image_index) != len(fields["boxes"]):
            raise BoxwiseError(
                f"There are {len(fields['boxes'])} boxes but {len(image_index)} images. Give one per box."
            )
        if np.any(image_index[1:] < image_index[:-1]):
            # NumPy sorts 16-bit numbers by radix, ten times faster.
            order = np.argsort(image_index.astype(np.min_scalar_type(image_index.max())), kind="stable")
            one_image: dict[str, Any] = {"images": Catalog((0,)), "sizes": (), "offsets": [0, len(order)]}
            unsorted = cls(**fields | one_image)
            fields |= unsorted._columns_at(order)
        return cls(offsets=offsets_of(np.bincount(image_index, minlength=len(fields["images"]))), **fields)

    def __len__(self) -> int:
        return len(self.boxes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} boxes, {len(self.images)} images, {len(self.classes)} classes)"

    @property
    def counts(self) -> np.ndarray:
        """The number of boxes in each image."""
        return np.diff(self.offsets)

    @property
    def image_index(self) -> np.ndarray:
        """Each box's position in `images`."""
        return np.repeat(np.arange(len(self.images)), self.counts)

    def respelled(self, classes: Catalog, **changes: Any) -> Self:
        """Give the same classes other ids or names, or add some after them. Any `renaming` still holds."""
        renaming = self.renaming and replace(self.renaming, classes=classes)
        return replace(self, classes=classes, renaming=renaming, **changes)

    def rows_of(self, image: int) -> slice:
        return slice(int(self.offsets[image]), int(self.offsets[image + 1]))

    def _columns_at(self, rows: np.ndarray) -> dict[str, Any]:
        columns: dict[str, Any] = {name: getattr(self, name).take(rows, axis=0) for name in self._COLUMNS}
        return columns | {"extras": {name: column[rows] for name, column in self.extras.items()}}

    def take(self, rows: Sequence[int] | np.ndarray, **changes: Any) -> Self:
        """Keep some boxes, by a mask or by indices, and every image. Each image has its boxes in the order given.

        `changes` replaces fields. A column among them has one item for each box taken.
        """
        rows = _positions(rows, len(self), "boxes")
        if "offsets" in changes:
            return replace(self, **self._columns_at(rows) | changes)
        images = self.image_index[rows]
        fields = {field.name: getattr(self, field.name) for field in dataclass_fields(self) if field.name != "offsets"}
        return self.from_rows(images, **fields | self._columns_at(rows) | changes)

    def take_images(self, images: Sequence[int] | np.ndarray) -> Self:
        """Keep some images, by a mask or by their positions, in that order."""
        images = _positions(images, len(self.images), "images")
        counts = self.counts[images]
        offsets = offsets_of(counts)
        rows = np.arange(offsets[-1]) + np.repeat(self.offsets[images] - offsets[:-1], counts)
        chosen = {"offsets": offsets, "images": self.images.take(images), "sizes": self.sizes[images]}
        return replace(self, **self._columns_at(rows) | chosen)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Detections(BoxSet):
    """A detector's boxes for a data set.

    Attributes:
        scores: (boxes,) float32; higher is surer.
        origin: what is known of the detector.
        read_with: the options that they were read with.
        numberings: where joined sources have different classes, each one's map from its own keys to the names here.
        context: the frames of the same videos that `pair` found no labels for, named as the truth would name them.
            With other classes, it is dropped.
    """

    scores: np.ndarray
    origin: Origin = field(default_factory=Origin)
    read_with: ReadWith = field(default_factory=ReadWith)
    numberings: dict[str, dict[str, str]] = field(default_factory=dict)
    context: tuple["Detections", ...] = ()
    source: str = "the detections"

    _COLUMNS: ClassVar[dict[str, type]] = BoxSet._COLUMNS | {"scores": np.float32}

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(part.classes != self.classes for part in self.context):
            object.__setattr__(self, "context", ())

    def respelled(self, classes: Catalog, **changes: Any) -> Self:
        context = tuple(part.respelled(classes) for part in self.context)
        return super().respelled(classes, **{"context": context} | changes)

    def _check_values(self) -> None:
        super()._check_values()
        if not np.isfinite(self.scores).all():
            self._refuse(~np.isfinite(self.scores), "a score")

    @classmethod
    def from_arrays(cls, images: Any, boxes: Any, scores: Any, classes: Any) -> "Detections":
        """Build from one item per box. Images and classes are integer ids or names."""
        return cls.from_rows(boxes=boxes, scores=scores, **_catalogued(images, classes))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Truth(BoxSet):
    """The labelled objects of a data set.

    Attributes:
        ignored: (boxes,) bool. COCO's crowd regions and VOC's difficult objects; none by default.
        areas: (boxes,) float64, for COCO's size ranges; the boxes' areas by default.
    """

    ignored: np.ndarray = field(default_factory=lambda: np.empty(0))
    areas: np.ndarray = field(default_factory=lambda: np.empty(0))
    source: str = "the truth"

    _COLUMNS: ClassVar[dict[str, type]] = BoxSet._COLUMNS | {"ignored": np.bool_, "areas": np.float64}

    def _check_shapes(self) -> None:
        if not self.ignored.size:
            object.__setattr__(self, "ignored", np.zeros(self.labels.shape, bool))
        if not self.areas.size and self.boxes.shape[1:] == (4,):
            with np.errstate(invalid="ignore"):
                sides = self.boxes[:, 2:].astype(np.float64) - self.boxes[:, :2]
                object.__setattr__(self, "areas", sides.clip(0).prod(axis=1))
        super()._check_shapes()

    @classmethod
    def from_arrays(
        cls, images: Any, boxes: Any, classes: Any, ignored: Any = (), *, background: Any = None
    ) -> "Truth":
        """Build from one item per box. Images and classes are integer ids or names.

        `background` lists the labelled images that have no object, on which any detection is a false one.
        """
        empty = [] if background is None else np.asarray(background).tolist()
        fields = _catalogued([*np.asarray(images).tolist(), *empty] if empty else images, classes)
        fields["image_index"] = fields["image_index"][: len(images)]
        fields["images"] = replace(fields["images"], mentioned=background is None)
        return cls.from_rows(boxes=boxes, ignored=ignored, **fields)


def _catalogued(images: Any, classes: Any) -> dict[str, Any]:
    image_catalog, image_index = Catalog.of(images)
    class_catalog, labels = Catalog.of(classes)
    return {"image_index": image_index, "images": image_catalog, "classes": class_catalog, "labels": labels}
