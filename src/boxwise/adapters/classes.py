"""A detector's class names, as a catalog."""

from collections import Counter
from collections.abc import Mapping, Sequence

from boxwise._support.errors import BoxwiseError
from boxwise.data.classes import numbers_in
from boxwise.data.detections import MAX_CLASSES, Catalog

ClassNames = Sequence[str] | Mapping[int, str]


def names_by_id(names: ClassNames | None) -> dict[int, str]:
    pairs = names.items() if isinstance(names, Mapping) else enumerate(() if names is None else names)
    return {int(key): str(name) for key, name in pairs}


def catalog_of(names: ClassNames | None, count: int = 0) -> Catalog:
    """List the classes from id 0 up, so that an id is also a position. Repeated names, such as N/A, gain their id."""
    named = names_by_id(names)
    count = count or max(named, default=-1) + 1
    if count > MAX_CLASSES:
        raise BoxwiseError(f"The detector has {count:,} classes; the limit is {MAX_CLASSES:,}. Check its layout.")
    ids = tuple(range(count))
    if numbers_in(list(named.values())) == tuple(named):
        return Catalog(ids)
    uses = Counter(named.values())
    listed = [named.get(key, "unnamed") for key in ids]
    return Catalog(ids, tuple(name if uses[name] == 1 else f"{name} ({key})" for key, name in enumerate(listed)))
