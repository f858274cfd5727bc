"""The class names that an Ultralytics model shows while a model with links answers for it."""

from functools import cache
from typing import Any

import numpy as np

from boxwise.data.classes import match_class_names


class _ShowsAnswers:
    """Mixed into a YOLO object's class, whose `names` cannot be set. The network keeps its own."""

    answer_names: dict[int, str]

    @property
    def names(self) -> dict[int, str]:
        return self.answer_names

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank, (type(self).__bases__[1],), dict(vars(self))


@cache
def _showing_answers(kind: type) -> type:
    return type(kind.__name__, (_ShowsAnswers, kind), {})


def _blank(kind: type) -> Any:
    return object.__new__(_showing_answers(kind))


def network_names(yolo: Any) -> dict[int, str]:
    """Return the names of the detector's own classes."""
    return dict(super(_ShowsAnswers, yolo).names if isinstance(yolo, _ShowsAnswers) else yolo.names)  # type: ignore[misc]


def show_names(yolo: Any, names: dict[int, str] | None) -> None:
    """Make `yolo.names` give these, or the network's again for None."""
    kind = type(yolo).__bases__[1] if isinstance(yolo, _ShowsAnswers) else type(yolo)
    yolo.__class__ = kind if names is None else _showing_answers(kind)
    vars(yolo)["answer_names"] = names


class UnderNames:
    """A validator's backend under other class names."""

    def __init__(self, backend: Any, names: dict[int, str]) -> None:
        self._backend, self.names = backend, names

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)


def ids_in_data(answers: dict[int, str], data: dict[int, str]) -> np.ndarray | None:
    """Return the data set's id, or −1, for each id that a model answers with. None if they share no name."""
    places = match_class_names([answers.get(key, "") for key in range(max(answers) + 1)], list(data.values()))
    return np.append(list(data), -1)[places] if places.max() >= 0 else None
