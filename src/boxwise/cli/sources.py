"""One file of detections on the command line, or several, each of them a source."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from boxwise._support.errors import BoxwiseError
from boxwise.cli.options import Reading

SEVERAL = "Several are merged, each as a source, which NAME=FILE names."
DetectionsPaths = Annotated[
    list[Path],
    typer.Argument(metavar="DETECTIONS...", help=f"Scored boxes: COCO JSON, a table, YOLO, VOC or MOT. {SEVERAL}"),
]
BoxesOrDetectors = Annotated[
    list[Path],
    typer.Argument(
        metavar="DETECTIONS...", help=f"Scored boxes from before NMS, or a detector and any videos. {SEVERAL}"
    ),
]


def one_or_several(arguments: list[Path], model: Any = None) -> Path | dict[str, Path]:
    """Return the one path, or the paths by the names of their sources, as `model` knows them."""
    named = [_split(argument) for argument in arguments]
    known = model.sources.names if hasattr(model, "sources") else ()
    if len(named) == 1 and named[0][0] is None:
        # A model of one detector's views has sources too, but no file stands for one of those.
        if not known or model.sources.views:
            return arguments[0]
        from boxwise.formats.several import lone_source

        name = lone_source(arguments[0], known)
        return arguments[0] if name is None else {name: arguments[0]}
    if len(named) > 1 and model is not None and not known:
        raise BoxwiseError(f"The model was fitted on one source, but {len(named)} are given. Fit one on them all.")
    from boxwise.formats.several import source_names

    taken = {name for name, _ in named}
    # A file with a source column of its own gave names such as yolo:flipped.
    free = [name for name in dict.fromkeys(name.partition(":")[0] for name in known) if name not in taken]
    derived = iter(source_names([path for name, path in named if name is None], free))
    files = {name or next(derived): path for name, path in named}
    if len(files) < len(named):
        raise BoxwiseError("Two sources have one name. Give each its own, as NAME=FILE.")
    return files


def without_clips(arguments: list[Path], reading: Reading, labels_last: bool = False) -> tuple[list[Path], Reading]:
    """Move the videos and folders of videos that follow a detector to `images`."""
    from boxwise.adapters.clips import video_files
    from boxwise.adapters.opening import is_detector

    if not any(is_detector(_split(argument)[1]) for argument in arguments):
        if video := next((path for path in arguments if path.is_file() and video_files(path)), None):
            raise BoxwiseError(f"{video} is a video, which needs a detector to run on it. Give the detector first.")
        return arguments, reading
    # Labels may lie in the folder of their videos.
    others = arguments[:-1] if labels_last and arguments[-1].is_dir() else arguments
    places = [at for at, path in enumerate(others) if not is_detector(path) and video_files(path)]
    if not places:
        return arguments, reading
    if reading.images:
        raise BoxwiseError(f"{arguments[places[0]]} gives the frames already. Leave --images out.")
    clips: Any = [arguments[at] for at in places]
    rest = [path for at, path in enumerate(arguments) if at not in places]
    return rest, replace(reading, images=clips if len(clips) > 1 else clips[0])


def boxes_and_truths(arguments: list[Path]) -> tuple[Path | list[Path] | dict[str, Path], list[Path]]:
    """Split the files of `fit`. The last of several is truth, and so are those before it that have no scores."""
    from boxwise.adapters.opening import is_detector
    from boxwise.formats.several import is_truth

    count = max(len(arguments) - 1, 1)
    while count > 1 and not is_detector(arguments[count - 1]) and is_truth(arguments[count - 1]):
        count -= 1
    boxes = arguments[:count]
    # Only reading them shows whether files without names are sources or parts.
    unnamed = count > 1 and all(_split(argument)[0] is None for argument in boxes)
    return boxes if unnamed else one_or_several(boxes), arguments[count:]


def _split(argument: Path) -> tuple[str | None, Path]:
    name, _, path = str(argument).partition("=")
    # Partitioned tables have folders such as split=val.
    return (name, Path(path).expanduser()) if name and path and not argument.exists() else (None, argument)
