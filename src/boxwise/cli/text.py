"""What commands print with."""

from collections.abc import Iterable, Sequence

from boxwise._support.text import printable, table

__all__ = ["print_table", "printable"]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    print(table(header, rows, text_columns))
