"""Opening a detector of any kind, from its path or name."""

import re
from importlib.util import find_spec
from pathlib import Path

from boxwise._support.errors import BoxwiseError, warn
from boxwise._support.files import AnyPath
from boxwise._support.settings import setting
from boxwise.adapters.classes import ClassNames
from boxwise.adapters.finder import BoxFinder, checked_size
from boxwise.adapters.raw import Size
from boxwise.data.origin import Origin

_PYTORCH_SUFFIXES = (".pt", ".pth")
# How Ultralytics ends the names of the files and folders that it exports, other than ONNX.
_EXPORTED = re.compile(
    r"(\.(torchscript|engine|tflite|pb|mnn|mlpackage|mlmodel|aimodel)"
    r"|_(openvino|ncnn|saved|paddle|imx|rknn|executorch|axelera|deepx|hailo|ascend|xilinx)_model|_qnn\.onnx)$"
)
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# What boxes and exports are saved as. A name on the Hub may end in anything else, such as -v1.5.
_FILE_SUFFIX = re.compile(r"\.[A-Za-z]+$")


def is_detector(source: AnyPath) -> bool:
    """Say whether this is a detector, and not a file or folder of boxes."""
    path = Path(source)
    return path.suffix.lower() == ".onnx" or is_for_ultralytics(path) or _is_for_transformers(path)


def is_for_ultralytics(path: Path) -> bool:
    return path.suffix.lower() in _PYTORCH_SUFFIXES or bool(_EXPORTED.search(path.name.lower()))


def _is_for_transformers(path: Path) -> bool:
    if path.exists():
        return (path / "config.json").is_file() and (path / "preprocessor_config.json").is_file()
    # A mistyped name in a folder that is there is no reason to go online.
    name = path.as_posix()
    return bool(_HUB_NAME.fullmatch(name)) and not _FILE_SUFFIX.search(name) and not path.parent.exists()


def open_detector(
    source: AnyPath,
    *,
    names: ClassNames | None = None,
    size: Size | int | None = None,
    layout: str | None = None,
    pixels: str | None = None,
    threads: int | None = None,
    like: Origin | None = None,
) -> BoxFinder:
    """Open an ONNX export, Ultralytics' weights or other exports, or a Hugging Face detector's folder or name.

    The keywords are those of `boxwise.adapters.onnx.Detector`. `like` is the detector that a model was fitted on:
    where this one does not say how its pixels are scaled, they are scaled as they were then.
    """
    from boxwise.adapters.onnx.detector import Detector

    path = Path(source)
    if is_for_ultralytics(path) or _is_for_transformers(path):
        for keyword, given in (("layout", layout), ("pixels", pixels)):
            if given is not None:
                raise BoxwiseError(f"{setting(keyword)} is for ONNX exports, and {source} is not one. Leave it out.")
        opener = _open_ultralytics if is_for_ultralytics(path) else _open_transformers
        finder = opener(path, checked_size(size, source))
        if names is not None:
            finder.rename(names, source)
        return finder
    detector = Detector(path, names=names, size=size, layout=layout, pixels=pixels, threads=threads)
    if like and like.pixels and detector.colours_guessed and like.kind == detector.origin.kind:
        detector.scale_pixels(like.pixels)
    return detector


def _open_ultralytics(path: Path, size: Size | None) -> BoxFinder:
    # Ultralytics would download weights of a name that it knows.
    if not path.exists():
        raise BoxwiseError(f"The detector {path} is not a file or folder. Give the path of its weights or export.")
    is_weights = path.suffix.lower() in _PYTORCH_SUFFIXES
    advice = "Check that it is an export of Ultralytics, and that its runtime is installed"
    if is_weights:
        advice = (
            f"Export it to ONNX first, where it was trained (for Ultralytics: yolo export model={path} format=onnx)"
        )
    if not find_spec("ultralytics"):
        other_way = f" Or: {advice}." * is_weights
        raise BoxwiseError(f"{path} needs Ultralytics, which is not installed. Install that.{other_way}")
    from ultralytics import YOLO
    from ultralytics.utils import checks

    from boxwise.adapters.ultralytics import YoloFinder

    # It takes yolov5n.pt to mean yolov5nu.pt, and downloads that.
    if checks.check_yolov5u_filename(str(path), verbose=False) != str(path):
        raise BoxwiseError(f"Ultralytics would download other weights in place of {path}. {advice}, or rename it.")
    # Or else it would pip-install a missing runtime, or whatever module a foreign checkpoint names.
    checks.AUTOINSTALL = False
    try:
        finder = YoloFinder(YOLO(path), **({} if size is None else {"imgsz": size[::-1]}))
    except BoxwiseError as error:
        raise BoxwiseError(f"{path}: {error}") from error
    except Exception as error:
        raise BoxwiseError(f"Ultralytics cannot open {path} ({_first_line(error)}). {advice}.") from error
    # Ultralytics would guess a size, and 999 classes.
    if not is_weights and len(finder.names) == 999:
        raise BoxwiseError(f"{path} lacks Ultralytics' metadata, which names its classes. Export it again.")
    if size and not finder.resizable and size != finder.input_size:
        width, height = finder.input_size
        raise BoxwiseError(f"{path} takes only {width} × {height}. Leave the size out, or export it at that size.")
    if finder.origin.head == "nms":
        warn(f"{path} has NMS inside, so a model gains less from its boxes. Export it with no nms argument.")
    return finder


def _open_transformers(path: Path, size: Size | None) -> BoxFinder:
    name = str(path) if path.exists() else path.as_posix()
    what = f"{name} is a Hugging Face model" if path.exists() else f"{name} is no file or folder, and may be on the Hub"
    if not find_spec("transformers"):
        raise BoxwiseError(
            f"{what}, but transformers is not installed. Install that, or export the model to ONNX "
            f"(optimum-cli export onnx --model {name} FOLDER) and give FOLDER/model.onnx."
        )
    from transformers import AutoImageProcessor, AutoModelForObjectDetection, logging

    from boxwise.adapters.transformers import DetrFinder

    # Its report of the loading is noise here: what matters in it is checked below.
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        detector, loading = AutoModelForObjectDetection.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:
        raise BoxwiseError(
            f"{what}, but transformers cannot open it as a detector ({_first_line(error)}). Check the name."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
    # transformers would run on with random weights in their place.
    if missing := sorted(key for key in loading["missing_keys"] if key.endswith("weight")):
        raise BoxwiseError(f"{name} lacks {len(missing)} weights, such as {missing[0]}. Give a trained detector.")
    return DetrFinder(detector, processor, size)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
