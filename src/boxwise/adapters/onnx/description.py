"""What an export says of itself: in its metadata (YOLO), or in the JSON files beside it (transformers)."""

import ast
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from boxwise._support.errors import BoxwiseError
from boxwise.adapters.onnx.pixels import DetrInput
from boxwise.adapters.raw import Size

Parsed = TypeVar("Parsed")


@dataclass(frozen=True)
class Description:
    """Each attribute is empty where the export is silent.

    Attributes:
        keypoint_columns: how many columns of a pose model's output follow the class scores.
        model_type: transformers' name for the architecture.
        preparation: what `preprocessor_config.json` asks for.
    """

    names: dict[int, str] = field(default_factory=dict)
    size: Size | None = None
    stride: int = 0
    keypoint_columns: int = 0
    end_to_end: bool = False
    has_nms: bool = False
    is_rt_detr: bool = False
    model_type: str = ""
    preparation: DetrInput | None = None


class _Config(msgspec.Struct):
    model_type: str = ""
    id2label: dict[int, str] = {}


class _Preprocessor(msgspec.Struct):
    size: dict[str, int | None] | int = 800
    max_size: int | None = None
    do_rescale: bool = True
    rescale_factor: float = DetrInput.rescale
    do_normalize: bool = True
    image_mean: tuple[float, float, float] = DetrInput.mean
    image_std: tuple[float, float, float] = DetrInput.std


def from_metadata(path: Path, metadata: dict[str, str]) -> Description:
    """Read the entries that Ultralytics and YOLOv5 write, which are Python literals."""

    def entry(key: str, kind: Any, default: Any) -> Any:
        try:
            text = metadata.get(key)
            return default if text is None else msgspec.convert(ast.literal_eval(text), kind)
        except (ValueError, SyntaxError, TypeError, RecursionError) as error:
            raise BoxwiseError(f"{path}: the metadata entry {key} is damaged ({error}). Export it again.") from error

    if (task := metadata.get("task", "detect")) not in ("detect", "segment", "pose"):
        raise BoxwiseError(
            f"{path} is a model for the task {task}, and gives no upright boxes. Give a detect, segment or pose model."
        )
    names = entry("names", dict[Any, Any] | list[Any], {})
    sides = entry("imgsz", tuple[int, int] | int, None)
    keypoints, numbers = entry("kpt_shape", tuple[int, int], (0, 0))
    has_nms = "'nms': True" in metadata.get("args", "")
    family = metadata.get("head") or metadata.get("description", "").partition(" model")[0]
    if isinstance(names, dict) and not all(str(key).isdecimal() for key in names):
        raise BoxwiseError(f"{path}: the metadata entry names does not map class ids to names. Export it again.")
    return Description(
        names={int(key): str(name) for key, name in (names.items() if isinstance(names, dict) else enumerate(names))},
        size=(sides, sides) if isinstance(sides, int) else sides and sides[::-1],
        stride=entry("stride", int, 0),
        keypoint_columns=keypoints * numbers,
        end_to_end=has_nms or entry("end2end", bool, False),
        has_nms=has_nms,
        is_rt_detr="rtdetr" in family.lower().replace("-", ""),
    )


def from_configs(path: Path) -> Description:
    """Read `config.json` and `preprocessor_config.json`, beside the export or above its `onnx` folder."""
    config = _read(path, "config.json", _Config) or _Config()
    preprocessor = _read(path, "preprocessor_config.json", _Preprocessor)
    patch = 16 if config.model_type == "yolos" else 1
    preparation = None if preprocessor is None else _preparation(path, preprocessor, patch)
    return Description(names=config.id2label, model_type=config.model_type, preparation=preparation)


def _read(export: Path, name: str, kind: type[Parsed]) -> Parsed | None:
    folder = export.absolute().parent
    for file in (folder / name, *([folder.parent / name] if folder.name == "onnx" else [])):
        if file.is_file():
            try:
                return msgspec.json.decode(file.read_text("utf-8-sig"), type=kind)
            except (msgspec.DecodeError, UnicodeError) as error:
                raise BoxwiseError(f"Cannot read {file} ({error}). Save it again with save_pretrained.") from error
    return None


def _preparation(path: Path, given: _Preprocessor, multiple: int) -> DetrInput:
    size = {"shortest_edge": given.size, "longest_edge": given.max_size} if isinstance(given.size, int) else given.size
    canvas, edges = None, DetrInput.edges
    # A model that was padded to a fixed size is stretched to it instead, which needs no mask.
    width, height = size.get("width") or size.get("max_width"), size.get("height") or size.get("max_height")
    if width and height:
        canvas = (width, height)
    elif shortest := size.get("shortest_edge"):
        edges = (shortest, size.get("longest_edge") or edges[1])
    else:
        raise BoxwiseError(
            f"The preprocessor_config.json of {path} has the unknown size {size}. Give width and height."
        )
    if min(given.image_std) <= 0:
        raise BoxwiseError(f"The preprocessor_config.json of {path} has an image_std of 0 or less. Correct it.")
    mean, std = (given.image_mean, given.image_std) if given.do_normalize else ((0, 0, 0), (1, 1, 1))
    return DetrInput(canvas, edges, given.rescale_factor if given.do_rescale else 1, mean, std, multiple)
