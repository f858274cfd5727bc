"""`boxwise export`: a model as a C library or an ONNX graph."""

from pathlib import Path
from typing import Annotated

import typer

from boxwise._support.text import printable
from boxwise.cli.detect import ClassNamesFile, InputSize, LayoutName, Pixels, detector_keywords, names_in
from boxwise.cli.options import Goal, MaxBoxes, MinScore, ModelPath, PerClass, parse_size


def command(
    model: ModelPath,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A C library (.so, .dylib, .dll, .a, .o, .wasm), or an .onnx graph.")
    ],
    detector: Annotated[
        Path | None,
        typer.Option(help="An ONNX export or Ultralytics' .pt. A library reads its outputs; a graph holds it."),
    ] = None,
    min_score: MinScore = None,
    max_boxes: MaxBoxes = None,
    operating_point: Goal = None,
    per_class: PerClass = False,
    check: Annotated[
        Path | None, typer.Option(help="Also check the export on these: images with --detector, or else detections.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="MACHINE", help="What a library is for, such as aarch64-linux or wasm32.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="PREFIX", help="Of a library's names, in place of boxwise.")
    ] = None,
    lookahead: Annotated[
        int, typer.Option(min=0, metavar="N", help="A library's video functions also use the next N frames.")
    ] = 0,
    image_size: Annotated[
        str | None, typer.Option(metavar="WxH", help="The size of the images in use, if not that of the fitted ones.")
    ] = None,
    size_input: Annotated[bool, typer.Option("--size-input", help="Add an input for each image's size.")] = False,
    padding: Annotated[
        int | None, typer.Option(metavar="GREY", help="What your application pads images with, if not 114.")
    ] = None,
    if_unlike: Annotated[
        str, typer.Option(metavar="WHAT", help="With another detector than the fitted one: stop, or use the model.")
    ] = "stop",
    class_names: ClassNamesFile = None,
    input_size: InputSize = None,
    layout: LayoutName = None,
    pixels: Pixels = None,
) -> None:
    """Write a model as a C library or an ONNX graph, alone or for its detector."""
    from boxwise.export import Exported, export

    done = export(
        model,
        output,
        detector=detector,
        min_score=min_score,
        max_boxes=max_boxes,
        operating_point=operating_point,
        per_class=per_class,
        check=check,
        target=target,
        name=name,
        lookahead=lookahead,
        image_size=None if image_size is None else parse_size(image_size, "--image-size"),
        size_input=size_input,
        padding=padding,
        if_unlike=if_unlike,
        names=names_in(class_names),
        **detector_keywords(input_size, layout, pixels),
    )
    checked = f"Checked against the model: {done.agreeing:,} of {done.checked:,} boxes agree."
    if not isinstance(done, Exported):
        print(f"Wrote {printable(' and '.join(map(str, done.files)))}, for {done.target}.")
        print(f"A workspace of {done.workspace_size / 1e6:.1f} MB is enough for any image with 3,000 raw boxes.")
        print(checked if done.ran else f"Not checked: this machine cannot run a library for {done.target}.")
        return
    print(f"Wrote {printable(output)}")
    for title, ports in (("Inputs", done.inputs), ("Outputs", done.outputs)):
        listed = (f"{name} ({', '.join(map(str, sides))})" for name, sides in ports.items())
        print(f"{title}: {printable(', '.join(listed))}")
    print(checked)
    lacking = "what the model learned from video, and track ids" if done.lacks_video else "track ids"
    print(f"The graph has the per-frame model only. For {lacking}, export a C library.")
    if done.assumed_side:
        print(f"It takes an image's longer side to be {done.assumed_side:,} pixels; --image-size changes that.")
