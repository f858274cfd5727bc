"""Text for a terminal or a notebook, in which users' names stay text."""

from collections.abc import Iterable, Sequence


def printable(text: object) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def table(header: Sequence[object], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    """Return aligned columns: the first `text_columns` to the left, the others to the right."""
    lines = [[printable(cell).replace("\n", " ") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligned = (
        (cell.ljust(widths[at]) if at < text_columns else cell.rjust(widths[at]) for at, cell in enumerate(line))
        for line in lines
    )
    return "\n".join("  ".join(cells).rstrip() for cells in aligned)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def some(keys: Sequence[object], count: int = 4) -> str:
    """List the first few keys, for a message."""
    return ", ".join(str(key)[:80] for key in keys[:count]) + (", ..." if len(keys) > count else "")
