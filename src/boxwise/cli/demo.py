"""boxwise demo"""

from pathlib import Path
from typing import Annotated

import typer

from boxwise._support.text import printable, table


def command(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for its files.")] = Path("boxwise-demo"),
    joint: Annotated[bool, typer.Option("--joint", help="Show the joint detector, which reads pixels.")] = False,
) -> None:
    """Run everything on synthetic scenes, with nothing to download, and leave the files as examples."""
    (_show_joint if joint else _show_layout)(output)


def _introduce() -> None:
    from boxwise.demo.scenes import RULES

    print("The scenes are synthetic: pages of handwritten digits, drawn so that")
    print("".join(f"  - {rule}\n" for rule in RULES), end="")
    print("They show how boxwise works. Expect a smaller gain with a strong detector on photographs.\n", flush=True)


def _show_layout(output: Path) -> None:
    from boxwise.demo.folder import demo_folder
    from boxwise.demo.pipeline import FILES, FOLDERS, TEST_SCENES, run_demo

    with demo_folder(output, [name for name in FILES if name not in FOLDERS]) as draft:
        _introduce()
        summary, rows = run_demo(draft)
    print()
    print(summary)
    print(f"\nOn {TEST_SCENES} fresh pages:\n")
    print(rows)
    print(f"\nThe files are in {printable(output)}:\n")
    print(table(("file", "what it holds"), FILES.items(), text_columns=2))
    print("\nTo repeat the steps by hand, in that folder:\n")
    print("  boxwise fit fit-detections.parquet fit-truth.json -o mine.boxwise")
    print("  boxwise apply mine.boxwise test-detections.parquet -o mine.csv")
    print("  boxwise compare test-detections.parquet test-truth.json --model mine.boxwise")


def _show_joint(output: Path) -> None:
    from boxwise.demo.folder import demo_folder
    from boxwise.demo.joint import run_joint_demo

    with demo_folder(output) as draft:
        _introduce()
        run_joint_demo(draft)
    print(f"These files are in {printable(output)}.")
