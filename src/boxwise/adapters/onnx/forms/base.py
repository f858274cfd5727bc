"""What is known of an export once it is recognised."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.adapters.onnx.pixels import Preparation
from boxwise.adapters.onnx.session import Outputs
from boxwise.adapters.raw import Proposals


@dataclass(frozen=True)
class OutputLayout:
    """How to feed a network and read it.

    Attributes:
        read: takes one image's outputs, as arrays or as a graph's values.
        classes: how many classes it scores, or 0 where the outputs do not show that.
        in_shares: its boxes are shares of the image, not pixels of the input.
        colours_guessed: the export does not say how its pixels are scaled, so they are as usual in its family.
    """

    name: str
    preparation: Preparation
    read: Callable[[Outputs], Proposals]
    classes: int
    in_shares: bool = False
    colours_guessed: bool = False


def shape_of(output: np.ndarray) -> str:
    return " × ".join(map(str, output.shape))


def unknown_layout(outputs: Outputs, wanted: str | None = None, classes: int = 0) -> BoxwiseError:
    listed = ", ".join(f"{name} ({shape_of(output)})" for name, output in outputs.items())
    return BoxwiseError(
        f"its outputs, {listed}, do not fit {f'the layout {wanted}' if wanted else 'any known layout'}"
        f"{f' with {classes} classes' if classes else ''}. Export it so that it gives decoded boxes in pixels, "
        "and probabilities, without NMS (for YOLO-NAS, postprocessing=False); "
        "or run it yourself and save its boxes as a table."
    )
