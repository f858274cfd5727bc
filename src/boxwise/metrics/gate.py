"""The tests that a new pipeline must pass before it replaces an old one."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import NamedTuple

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import either, number, setting, whole_number
from boxwise._support.text import counted
from boxwise.runtime.summary import Gain

_IF_EXPECTED = "If that is expected, compare it against a model that never found the class either."


@dataclass(frozen=True)
class Failure:
    """`test` is "refused input", "clear loss", "large loss", "class loss", "missing class" or "low AP"."""

    test: str
    message: str


class ClassChange(NamedTuple):
    """A class's AP under the old pipeline and the new. It is `missing` if the new one should have boxes of it."""

    name: str | int
    objects: int
    before: float
    after: float
    missing: bool


@dataclass(frozen=True)
class Gate:
    """How much a model may lose. All AP is from 0 to 1.

    Attributes:
        max_loss: the largest loss of AP that passes, however wide its interval.
        max_clear_loss: the largest that passes where the whole interval is below 0.
        max_class_loss: the largest loss in one class.
        class_objects: how many objects a class needs to be tested on its own.
        min_ap: the lowest AP that passes.
    """

    max_loss: float = 0.02
    # Fits that differ only in their seed lie up to 0.003 apart, and a few hundred images make that a clear loss.
    max_clear_loss: float = 0.005
    max_class_loss: float = 0.1
    # With fewer, two or three objects move a class's AP by the whole tolerance.
    class_objects: int = 30
    min_ap: float = 0.0

    def __post_init__(self) -> None:
        whole_number("class_objects", self.class_objects, 1)
        for name, value in asdict(self).items():
            if name != "class_objects" and not 0 <= number(name, value) <= 1:
                scale = either("a share, from 0 to 1", "points of AP, from 0 to 100")
                raise BoxwiseError(f"{setting(name)} is out of range. Give {scale}.")

    def failures(self, ap: float, gain: Gain, classes: Iterable[ClassChange], refusal: str) -> Iterator[Failure]:
        """Yield the tests that a model fails. `refusal` is why `apply` would stop on its input, if it would."""
        if refusal:
            yield Failure("refused input", refusal)
            return
        loses = f"it loses {-100 * gain.ap:.2f} AP"
        if gain.high < 0 and -gain.ap > self.max_clear_loss:
            yield Failure("clear loss", f"{loses}, which is not chance, and {self._allows('max_clear_loss')}.")
        if -gain.ap > self.max_loss:
            yield Failure("large loss", f"{loses}, and {self._allows('max_loss')}.")
        for name, objects, before, after, missing in (each for each in classes if each.objects >= self.class_objects):
            subject = f"{name} ({counted(objects, 'object')})"
            if missing:
                yield Failure("missing class", f"it has no box of {subject}. {_IF_EXPECTED}")
            elif before - after > self.max_class_loss:
                fall = f"the AP of {subject} falls from {100 * before:.2f} to {100 * after:.2f}"
                yield Failure("class loss", f"{fall}, and {self._allows('max_class_loss')}.")
        if ap < self.min_ap:
            yield Failure("low AP", f"its AP is {100 * ap:.2f}, and the floor is {100 * self.min_ap:g}.")

    def _allows(self, name: str) -> str:
        return f"{setting(name).rstrip('=')} allows {100 * getattr(self, name):g}"
