"""What an export says of itself: in its metadata (YOLO, RF-DETR), or in the JSON files beside it (transformers)."""

import ast
import mmap
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from boxwise._support.errors import BoxwiseError
from boxwise.adapters.onnx.pixels import COLOURS, Colours, Preparation
from boxwise.adapters.raw import Size

Parsed = TypeVar("Parsed")

DETR_EDGES = (800, 1333)
_IMAGENET = COLOURS["imagenet"]
_RF_DETR_KEY = "rfdetr_inference"
_Triple = Annotated[tuple[float, ...], msgspec.Meta(min_length=3, max_length=3)]


@dataclass(frozen=True)
class Description:
    """Each attribute is empty where the export is silent.

    Attributes:
        keypoint_columns: how many columns of a pose model's output follow the class scores.
        stated_classes: how many of an RF-DETR's logits its metadata gives to classes.
        model_type: transformers' name for the architecture.
        preparation: what `preprocessor_config.json` or RF-DETR's metadata asks for.
        has_dino_backbone: it is one of DEIMv2's larger models, which take ImageNet's normalisation.
    """

    names: dict[int, str] = field(default_factory=dict)
    size: Size | None = None
    stride: int = 0
    keypoint_columns: int = 0
    end_to_end: bool = False
    has_nms: bool = False
    is_rt_detr: bool = False
    stated_classes: int = 0
    model_type: str = ""
    preparation: Preparation | None = None
    has_dino_backbone: bool = False


class _Config(msgspec.Struct):
    model_type: str = ""
    id2label: dict[int, str] = {}


class _Preprocessor(msgspec.Struct):
    size: dict[str, int | None] | int = 800
    max_size: int | None = None
    do_rescale: bool = True
    rescale_factor: float = _IMAGENET.rescale
    do_normalize: bool = True
    image_mean: _Triple = _IMAGENET.mean
    image_std: _Triple = _IMAGENET.std


class _RfDetr(msgspec.Struct):
    input_shape: tuple[int, int, int, int]
    means: Annotated[tuple[float, ...], msgspec.Meta(min_length=1)]
    stds: Annotated[tuple[Annotated[float, msgspec.Meta(gt=0)], ...], msgspec.Meta(min_length=1)]
    class_names: list[str]
    class_id_to_name: dict[int, str] = {}
    pixel_scale: float = _IMAGENET.rescale
    resize_antialias: bool = False


def from_metadata(path: Path, metadata: dict[str, str]) -> Description:
    """Read the entries that Ultralytics and YOLOv5 write, which are Python literals, or else RF-DETR's."""
    if _RF_DETR_KEY in metadata:
        return _from_rf_detr(path, metadata[_RF_DETR_KEY])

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


def _from_rf_detr(path: Path, text: str) -> Description:
    try:
        given = msgspec.json.decode(text, type=_RfDetr)
    except msgspec.DecodeError as error:
        raise BoxwiseError(
            f"{path}: the metadata entry {_RF_DETR_KEY} is damaged ({error}). Export it again."
        ) from error
    canvas = (given.input_shape[3], given.input_shape[2])
    colours = Colours(given.pixel_scale, given.means, given.stds)
    names = given.class_id_to_name or dict(enumerate(given.class_names))
    return Description(
        names=names,
        stated_classes=max(names, default=-1) + 1,
        size=canvas,
        preparation=Preparation(canvas, "stretched", colours, smoothed=given.resize_antialias),
    )


def with_detr_clues(path: Path, told: Description) -> Description:
    """Add `config.json` and `preprocessor_config.json`, from beside the export or above its `onnx` folder."""
    if told.preparation:
        return told
    config = _read(path, "config.json", _Config) or _Config()
    preprocessor = _read(path, "preprocessor_config.json", _Preprocessor)
    patch = 16 if config.model_type == "yolos" else 1
    return replace(
        told,
        names=told.names or config.id2label,
        model_type=config.model_type,
        preparation=None if preprocessor is None else _preparation(path, preprocessor, patch),
        has_dino_backbone=preprocessor is None and mentions(path, rb"backbone[./]dinov3"),
    )


def mentions(path: Path, pattern: bytes) -> bool:
    """Search the names of the graph's nodes and weights, which ONNX Runtime does not show."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.search(pattern, content) is not None


def _read(export: Path, name: str, kind: type[Parsed]) -> Parsed | None:
    folder = export.absolute().parent
    for file in (folder / name, *([folder.parent / name] if folder.name == "onnx" else [])):
        if file.is_file():
            try:
                return msgspec.json.decode(file.read_text("utf-8-sig"), type=kind)
            except (msgspec.DecodeError, UnicodeError) as error:
                raise BoxwiseError(f"Cannot read {file} ({error}). Save it again with save_pretrained.") from error
    return None


def _preparation(path: Path, given: _Preprocessor, multiple: int) -> Preparation:
    size = {"shortest_edge": given.size, "longest_edge": given.max_size} if isinstance(given.size, int) else given.size
    # A model that was padded to a fixed size is stretched to it instead, which needs no mask.
    width, height = size.get("width") or size.get("max_width"), size.get("height") or size.get("max_height")
    if width and height:
        placed = Preparation((width, height), "stretched")
    elif shortest := size.get("shortest_edge"):
        placed = Preparation((shortest, size.get("longest_edge") or DETR_EDGES[1]), "proportional", multiple=multiple)
    else:
        raise BoxwiseError(
            f"The preprocessor_config.json of {path} has the unknown size {size}. Give width and height."
        )
    if min(given.image_std) <= 0:
        raise BoxwiseError(f"The preprocessor_config.json of {path} has an image_std of 0 or less. Correct it.")
    mean, std = (given.image_mean, given.image_std) if given.do_normalize else ((0, 0, 0), (1, 1, 1))
    return replace(placed, colours=Colours(given.rescale_factor if given.do_rescale else 1, mean, std), smoothed=True)
