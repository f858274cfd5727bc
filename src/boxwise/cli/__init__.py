"""The command line. Each command has a file, which imports the library only when the command runs."""

import atexit
import gc
import os
import signal
import sys
import warnings
from importlib import import_module
from typing import Annotated, Any

import typer

from boxwise._support.errors import BoxwiseError, BoxwiseWarning
from boxwise._support.progress import show_progress
from boxwise._support.settings import as_command
from boxwise._support.text import printable

# Each module has either a function `command`, or a Typer `group` of subcommands.
_COMMANDS = (
    "demo",
    "fit",
    "apply",
    "eval",
    "compare",
    "report",
    "explain",
    "detect",
    "export",
    "convert",
    "joint",
    "warmup",
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"boxwise {version('boxwise')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    threads: Annotated[int | None, typer.Option(min=1, help="Use at most this many threads.")] = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Learn which of a detector's boxes to keep, how sure to be, and where their edges belong."""
    if threads:
        # Through the environment, so that Polars and BLAS, which read it on import, keep to it too.
        for name in ("BOXWISE_THREADS", "POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            os.environ[name] = str(threads)


for _name in _COMMANDS:
    _module = import_module(f"boxwise.cli.{_name}")
    if hasattr(_module, "group"):
        app.add_typer(_module.group, name=_name)
    else:
        app.command(_name)(_module.command)


def _print_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"Warning: {printable(message)}", file=sys.stderr)


def _spare_the_collector() -> None:
    """Imports make over 100,000 objects that live as long as the process. Searching them for garbage finds none."""
    gc.set_threshold(50_000)
    # Python would search them several more times as it exits.
    atexit.register(gc.freeze)


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. It ends in SystemExit: status 2 for a user's error."""
    if arguments is None:
        _spare_the_collector()
    # Unwinding, as on Ctrl-C, removes staged output.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    show_progress()
    try:
        with warnings.catch_warnings(), as_command():
            warnings.simplefilter("default", BoxwiseWarning)
            warnings.showwarning = _print_warning
            app(arguments, prog_name="boxwise")
    except (BoxwiseError, OSError) as error:
        print(f"Error: {printable(error)}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("Error: out of memory. Use fewer images, or Parquet input, which is streamed.", file=sys.stderr)
        sys.exit(2)
    finally:
        show_progress(False)
        signal.signal(signal.SIGTERM, previous)
