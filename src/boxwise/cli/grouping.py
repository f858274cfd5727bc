"""The options that say which images belong together, and which are labelled."""

from typing import Annotated

import typer

GroupsOption = Annotated[
    str, typer.Option(metavar="HOW", help="Which images belong together: auto, off, a column, or a pattern in names.")
]
SameScenes = Annotated[
    bool, typer.Option("--same-scenes", help="The model is for these very scenes: hold out stretches of time.")
]
EmptyImages = Annotated[
    str | None,
    typer.Option(metavar="WHAT", help="unlabelled or background: images without objects, where that is in doubt."),
]
