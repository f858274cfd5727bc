"""The options for running a detector's views."""

from typing import Annotated, Any

import typer

from boxwise.cli.options import parse_size

ViewNames = Annotated[
    str | None,
    typer.Option(
        "--views", metavar="LIST", help="Further looks at each image: any of flip,larger,tiles; for fit, auto."
    ),
]
TileSize = Annotated[
    str | None,
    typer.Option(metavar="WxH", help="A tile's size. By default the detector's input, or 60% of a smaller image."),
]
Overlap = Annotated[float | None, typer.Option(metavar="SHARE", help="The least overlap of tiles; 0.2 by default.")]
Budget = Annotated[
    float | None, typer.Option(min=0, metavar="MS", help="For --views auto: the most milliseconds an image.")
]


def view_keywords(views: str | None, tile_size: str | None, overlap: float | None) -> dict[str, Any]:
    size = None if tile_size is None else parse_size(tile_size, "--tile-size", may_be_square=True)
    return {"views": views, "tile_size": size, "overlap": overlap}
