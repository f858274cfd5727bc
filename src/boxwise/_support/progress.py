"""Progress bars and remarks on standard error. Silent unless switched on, as the command line does."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock

_shown = False
_one_bar = Lock()


def show_progress(shown: bool = True) -> None:
    """Switch progress bars and remarks on or off."""
    global _shown
    _shown = shown


def remark(text: str) -> None:
    if _shown:
        print(text, file=sys.stderr, flush=True)


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar by so many steps, from any thread."""
    # The outermost bar is the one that tells how far the whole job is.
    if not (_shown and sys.stderr.isatty() and _one_bar.acquire(blocking=False)):
        yield lambda steps: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    try:
        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
            task = bars.add_task(escape(description), total=total)
            yield lambda steps: bars.advance(task, steps)
    finally:
        _one_bar.release()
