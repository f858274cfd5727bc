"""`boxwise detect`: a detector's boxes from before NMS."""

from pathlib import Path
from typing import Annotated, Any

import typer

from boxwise._support.errors import BoxwiseError
from boxwise._support.text import printable
from boxwise.cli.options import Goal, IfUnlike, IsVideo, Lookahead, MaxBoxes, MinScore, PerClass, parse_size
from boxwise.cli.views import Overlap, TileSize, ViewNames, view_keywords

ClassNamesFile = Annotated[
    str | None, typer.Option(metavar="FILE", help="The detector's classes: a data.yaml, a list, coco80 or coco91.")
]
InputSize = Annotated[
    str | None, typer.Option(metavar="WxH", help="The input size, for an export that takes any, such as 640.")
]
LayoutName = Annotated[
    str | None, typer.Option(metavar="NAME", help="The output layout, where the export leaves it in doubt.")
]
Pixels = Annotated[
    str | None, typer.Option(metavar="NAME", help="An export's input: rgb-1, bgr-1, rgb-255, bgr-255 or imagenet.")
]


def detector_keywords(input_size: str | None, layout: str | None, pixels: str | None) -> dict[str, Any]:
    """Return the options for reading a detector as the library takes them."""
    size = None if input_size is None else parse_size(input_size, "--input-size", may_be_square=True)
    return {"size": size, "layout": layout, "pixels": pixels}


def names_in(class_names: str | None) -> dict[int, str] | None:
    from boxwise.formats.preparing import class_list

    classes = None if class_names is None else class_list(class_names)
    return None if classes is None else dict(zip(classes.ids or (), classes.names or (), strict=True))


def command(
    detector: Annotated[
        Path,
        typer.Argument(metavar="DETECTOR", help="An ONNX file, Ultralytics' .pt or export, or a Hugging Face model."),
    ],
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGES...", help="Images or videos, a folder of either, or a data.yaml.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write; the name sets the format.")],
    model: Annotated[Path | None, typer.Option(help="Pass the boxes through this boxwise model.")] = None,
    min_score: MinScore = None,
    max_boxes: MaxBoxes = None,
    operating_point: Goal = None,
    per_class: PerClass = False,
    if_unlike: IfUnlike = "stop",
    video: IsVideo = None,
    lookahead: Lookahead = 0,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="The data set's split, such as test.")] = None,
    class_names: ClassNamesFile = None,
    input_size: InputSize = None,
    layout: LayoutName = None,
    pixels: Pixels = None,
    views: ViewNames = None,
    tile_size: TileSize = None,
    overlap: Overlap = None,
    pictures: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Draw the boxes: into a new folder or, for one video, a file such as a.mp4."),
    ] = None,
) -> None:
    """Run a detector on images or video, and save its boxes from before NMS."""
    from boxwise import formats
    from boxwise._support.files import refuse_overwrite
    from boxwise._support.progress import remark
    from boxwise.adapters.clips import video_files
    from boxwise.adapters.detecting import detect
    from boxwise.adapters.drawing import shown_from
    from boxwise.data.timeline import TRACK
    from boxwise.formats.reference import require_split
    from boxwise.runtime.file import fitted_of

    refuse_overwrite(output, detector, images, model, class_names)
    require_split(images[0], split)
    videos = [file for path in images for file in video_files(path)]
    is_mot = formats.check_output(output) == "mot"
    if is_mot and output.suffix.lower() == ".txt" and len(videos) > 1:
        raise BoxwiseError(f"{output} can hold one video. For a folder with a file for each, end the name in .mot.")
    if is_mot and videos and model and video is not False and (min_score, max_boxes, operating_point) == (None,) * 3:
        # Other programs take every row of such a file for an object.
        min_score = shown_from(fitted_of(model).on_video(lookahead), {})
        remark(f"Keeping the tracks from confidence {min_score:.2g}. --min-score sets another threshold.")
    found = detect(
        detector,
        images if len(images) > 1 else images[0],
        model=model,
        min_score=min_score,
        max_boxes=max_boxes,
        operating_point=operating_point,
        per_class=per_class,
        if_unlike=if_unlike,
        video=video,
        lookahead=lookahead,
        split=split,
        names=names_in(class_names),
        **detector_keywords(input_size, layout, pixels),
        pictures=pictures,
        **view_keywords(views, tile_size, overlap),
    )
    formats.write_detections(found, output)
    kind = "boxes" if model or (found.origin and found.origin.head == "boxwise") else "raw boxes"
    unit = "frames" if videos or TRACK in found.extras else "images"
    print(f"Wrote {len(found):,} {kind} for {len(found.images):,} {unit} to {printable(output)}")
