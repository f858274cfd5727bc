"""Checking that a running detector is the one that a model was fitted on."""

from typing import Any

from boxwise._support.settings import one_of
from boxwise.adapters.raw import RawBoxes
from boxwise.data.origin import Origin
from boxwise.layout.stand_in import StandIn
from boxwise.layout.unlike import IF_UNLIKE, falls_back


class Guard:
    """Acts as `if_unlike` says on what is known of the detector, before its first image.

    What its boxes show later is only warned of, since a change would alter the meaning of the user's threshold.

    Attributes:
        stand_in: the tuned NMS, if that is to be used.
    """

    def __init__(self, model: Any, if_unlike: str) -> None:
        self._model, self._if_unlike = model, one_of("if_unlike", if_unlike, IF_UNLIKE)
        # Any callable may serve as a model, and then has no fitted input to compare with.
        self._watch = model.watch() if hasattr(model, "watch") and if_unlike != "model" else None
        self.stand_in: StandIn | None = None

    def check(self, origin: Origin) -> None:
        causes = origin.differences(getattr(self._model, "origin", Origin()))
        self.stand_in = StandIn.of(self._model) if falls_back("this detector's", causes, self._if_unlike) else None

    def note(self, raw: RawBoxes) -> None:
        if self._watch is not None and self._watch.is_due():
            self._watch.see(raw.boxes, raw.scores, raw.classes, raw.sources, raw.windows)
