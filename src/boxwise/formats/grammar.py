"""How a text format states what its files look like, and how one format is chosen by those statements."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import setting
from boxwise.data.detections import BoxSet
from boxwise.formats.listing import Listing
from boxwise.formats.reading import Ambiguous, Hints
from boxwise.formats.words import Words

# A mask of the lines that pass, and what to say of one that does not.
Check = tuple[np.ndarray, str]
# A format is chosen on so many lines, spread over all files. Every line must then pass its checks.
_SAMPLE_LINES = 2000


@dataclass(frozen=True)
class TextFormat:
    """A format of lines.

    Attributes:
        name: what the user calls it in an option.
        line: a sentence that says what a line holds.
        checks: what each line must pass.
        doubt: given the lines that pass, why the files as a whole are something else; or nothing.
        read: the reader or, for a format that is only recognised, the way forward.
    """

    name: str
    title: str
    line: str
    checks: Callable[[Words], Iterable[Check]]
    read: Callable[[Words, Listing, Hints], BoxSet] | str
    doubt: Callable[[Words, Listing, Hints], str] = lambda words, listing, hints: ""

    def passing(self, words: Words) -> np.ndarray:
        return np.logical_and.reduce([good for good, _ in self.checks(words)])

    def require(self, words: Words) -> None:
        words.expected = self.line
        for good, problem in self.checks(words):
            words.require(good, problem)


def choose(formats: Sequence[TextFormat], words: Words, listing: Listing, hints: Hints) -> TextFormat:
    """Return the one format that accepts these lines, or stop.

    A format is in the running if most lines pass its checks. So a broken line is reported, and never hands the
    files to another format.
    """
    sample = words.take(np.arange(0, len(words), 1 + len(words) // _SAMPLE_LINES))
    passing = {each: each.passing(sample) for each in formats}
    doubts = {
        each: each.doubt(sample.take(np.flatnonzero(good)), listing, hints)
        for each, good in passing.items()
        if 2 * good.sum() >= len(sample)
    }
    accepting = [each for each, doubt in doubts.items() if not doubt]
    if len(accepting) == 1:
        return accepting[0]
    options = " or ".join(
        setting(hints.format_keyword, each.name) for each in accepting or doubts if callable(each.read)
    )
    if accepting:
        raise Ambiguous(
            f"{listing.source} could be {' or '.join(each.title for each in accepting)}; its first line is "
            f"{words.lines[0][:80]!r}. Say which, with {options}.",
            hints.format_keyword,
            [each.name for each in accepting if callable(each.read)],
        )
    if options:
        titles = {doubt: each.title for each, doubt in reversed(doubts.items())}
        reasons = " ".join(f"It resembles {titles[doubt]}, but {doubt}." for doubt in dict.fromkeys(doubts.values()))
        raise BoxwiseError(f"{listing.source} is in no known format. {reasons} To read it so anyway, give {options}.")
    nearest = max(formats, key=lambda each: passing[each].sum())
    if passing[nearest].any():
        nearest.require(words)
    words.expected = (
        f"The text formats are {', '.join(each.name for each in formats if callable(each.read))}. Give "
        f"{setting(hints.format_keyword)} to be told what is amiss, or write a CSV table with a header."
    )
    raise words.fault(0, "is a line of no known format")


class Lead(IntEnum):
    """Which of two readings of the same numbers the boxes bear out."""

    USUAL = 0
    NEITHER = 1
    RIVAL = 2


def lead(odd_as_usual: np.ndarray, odd_as_rival: np.ndarray, few: float, many: float) -> Lead:
    """Compare how many boxes look odd under each reading. `few` and `many` are shares of all boxes.

    At least two boxes lie between a lead for one and a lead for the other, so one box cannot turn the outcome.
    """
    gain, count = int(odd_as_usual.sum()) - int(odd_as_rival.sum()), len(odd_as_usual)
    return Lead.USUAL if gain <= max(1, few * count) else Lead.RIVAL if gain >= max(3, many * count) else Lead.NEITHER
