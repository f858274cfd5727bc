"""Which detector some boxes came from."""

from dataclasses import dataclass

from boxwise.data.views import Views


@dataclass(frozen=True)
class Origin:
    """What is known of a detector. A `.pt` file and its exports have equal fields; None matches anything.

    Attributes:
        kind: the family, such as "yolo" or "detr".
        head: "raw" for boxes before NMS, "nms" for boxes past it, "nms-free", or "boxwise" for a whole graph's.
        input_size: the longer side of the network's input, in pixels.
        pixels: how the input's values were scaled, where that was not as usual for the export's layout.
        views: the further looks that it took at each image, if any.
    """

    kind: str | None = None
    head: str | None = None
    input_size: int | None = None
    pixels: str | None = None
    views: Views | None = None

    def differences(self, fitted: "Origin") -> list[str]:
        """Say how this detector differs from the one that a model was fitted on."""
        return [
            f"its {name.replace('_', ' ')} is {ours}, and the fitted one's was {theirs}"
            for name, ours in vars(self).items()
            if name not in ("pixels", "views")
            and None not in (ours, theirs := getattr(fitted, name))
            and ours != theirs
        ]
