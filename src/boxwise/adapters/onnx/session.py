"""An ONNX Runtime session, fed whatever inputs its graph declares."""

from pathlib import Path
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError, import_extra
from boxwise._support.settings import either
from boxwise.adapters.raw import Size

Outputs = dict[str, np.ndarray]

_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(uint8)": np.uint8,
    "tensor(bool)": np.bool_,
}
_NO_PIXELS = ("tensor(int64)", "tensor(int32)", "tensor(bool)")
MASK = "pixel_mask"
SIZES = "orig_target_sizes"


class Session:
    """A graph with one image input.

    Attributes:
        batch: how many images one run takes.
        size: the input's width and height, or None where the graph leaves them free.
        takes_bytes: the input is 8-bit, so the graph scales the values itself.
    """

    def __init__(self, path: Path, threads: int) -> None:
        self.path = path
        self._session = open_session(path, threads)
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.output_names = [output.name for output in self._session.get_outputs()]
        self._inputs = {port.name: port for port in self._session.get_inputs()}
        images = [port for name, port in self._inputs.items() if name not in (MASK, SIZES)]
        if len(images) != 1 or not _takes_images(images[0]) or any(p.type not in _TYPES for p in self._inputs.values()):
            listed = ", ".join(f"{name} {port.type} {port.shape}" for name, port in self._inputs.items())
            raise BoxwiseError(
                f"{path} has the inputs {listed}. Export it with one image input, shaped batch × 3 × height × width."
            )
        self._image = images[0]
        batch, channels, height, width = map(_fixed, self._image.shape)
        self.batch, self.channels = batch or 1, channels or 3
        self.takes_bytes = self._image.type == "tensor(uint8)"
        self.size: Size | None = (width, height) if width and height else None

    def run(self, images: list[np.ndarray], sizes: list[Size] | None = None) -> list[Outputs]:
        """Return each image's outputs, by name. Give up to `batch` inputs, all of one shape.

        A graph that asks for the images' sizes is told `sizes`, or else the size of the input.
        """
        filled = images + images[-1:] * (self.batch - len(images))
        pixels = np.stack(filled) if self.batch > 1 else images[0][None]
        height, width = pixels.shape[2:]
        feed = {self._image.name: pixels}
        if MASK in self._inputs:
            declared = zip(self._inputs[MASK].shape, (self.batch, height, width), strict=False)
            feed[MASK] = np.ones([_fixed(side) or actual for side, actual in declared], bool)
        if SIZES in self._inputs:
            feed[SIZES] = np.resize(sizes or [(width, height)], (self.batch, 2))
        typed: Outputs = {
            name: value.astype(_TYPES[self._inputs[name].type], copy=False) for name, value in feed.items()
        }
        try:
            results = self._session.run(None, typed)
        except Exception as error:
            # ONNX Runtime's exceptions share no base class.
            raise BoxwiseError(
                f"{self.path} failed on an input of {width} × {height} ({error}). "
                f"Give the size that it was exported for, with {either('size=', '--input-size')}."
            ) from error
        if not all(isinstance(result, np.ndarray) and result.shape[:1] == (self.batch,) for result in results):
            raise BoxwiseError(
                f"{self.path} has outputs without a batch axis, as graphs with NMS inside do. Export it without NMS."
            )
        return [
            {
                name: result[at].astype(np.float32, copy=False)
                for name, result in zip(self.output_names, results, strict=True)
            }
            for at in range(len(images))
        ]


def _fixed(side: object) -> int | None:
    return side if isinstance(side, int) and side > 0 else None


def _takes_images(port: Any) -> bool:
    return len(port.shape) == 4 and _fixed(port.shape[1]) in (None, 1, 3) and port.type not in _NO_PIXELS


def open_session(path: Path, threads: int) -> Any:
    if not path.is_file():
        raise BoxwiseError(f"The detector {path} is not a file. Give the path of an ONNX export.")
    if path.suffix.lower() in (".pt", ".pth"):
        raise BoxwiseError(f"{path} is a PyTorch file. Export it to ONNX first, or open it with open_detector.")
    runtime = import_extra("onnxruntime", "detect")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    # Errors are raised; logging them too would print each twice.
    options.log_severity_level = 4
    try:
        return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise BoxwiseError(f"ONNX Runtime cannot open {path} ({error}). Export the detector to ONNX again.") from error
