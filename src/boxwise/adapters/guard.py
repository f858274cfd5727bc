"""Checking that a running detector is the one that a model was fitted on."""

from typing import Any

from boxwise._support.settings import one_of
from boxwise.adapters.raw import RawBoxes
from boxwise.data.origin import Origin
from boxwise.data.scales import Squash
from boxwise.layout.stand_in import StandIn
from boxwise.layout.unlike import IF_UNLIKE, Evidence, Watch, falls_back


class Guard:
    """Acts as `if_unlike` says, on what is known of the detector and on what its boxes show in time.

    A `live` detector is serving a program, which must not be stopped dozens of images into its work. There a
    mismatch that only the boxes show brings in the tuned NMS.

    Attributes:
        changed_over: the tuned NMS took over after the model had handled some images.
    """

    def __init__(self, model: Any, if_unlike: str, live: bool) -> None:
        self._model, self._if_unlike = model, one_of("if_unlike", if_unlike, IF_UNLIKE)
        self._if_late = "nms" if live and if_unlike == "stop" else if_unlike
        # Any callable may serve as a model, and then has no fitted input to compare with.
        self._watch = model.watch() if hasattr(model, "watch") else Watch(Evidence(), Squash())
        self._known_unlike = self.changed_over = False

    def check(self, origin: Origin) -> None:
        self._known_unlike = falls_back(
            "this detector's", origin.differences(getattr(self._model, "origin", Origin())), self._if_unlike
        )

    def stand_in(self, raw: RawBoxes) -> StandIn | None:
        """Note one image, and return the tuned NMS if that is to be used."""
        self._watch.rest -= 1
        if self._watch.rest < 0 and not self._known_unlike and (causes := self._watch.see(*raw[:3])):
            self.changed_over = falls_back("this detector's", causes, self._if_late)
        return StandIn.of(self._model) if self._known_unlike or self.changed_over else None
