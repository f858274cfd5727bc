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
        sources: where several detectors' boxes were joined, each one's name and origin.
    """

    kind: str | None = None
    head: str | None = None
    input_size: int | None = None
    pixels: str | None = None
    views: Views | None = None
    sources: tuple[tuple[str, "Origin"], ...] = ()

    def differences(self, fitted: "Origin") -> list[str]:
        """Say how this detector differs from the one that a model was fitted on."""
        causes = [
            f"its {name.replace('_', ' ')} is {ours}, and the fitted one's was {theirs}"
            for name in ("kind", "head", "input_size")
            if None not in (ours := getattr(self, name), theirs := getattr(fitted, name)) and ours != theirs
        ]
        known = dict(fitted.sources)
        for name, origin in self.sources:
            if differences := origin.differences(known.get(name, Origin())):
                twin = next((other for other in known if known[other] == origin), None)
                swapped = f" (it matches the source {twin}: are the files swapped?)" if twin else ""
                causes.append(f"in the source {name}, {'; '.join(differences)}{swapped}")
        return causes
