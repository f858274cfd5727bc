"""Every false positive and missed object at one threshold, as a table."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath, staged
from boxwise.data.detections import Catalog, Detections, Truth
from boxwise.formats.delimited import spreadsheet_safe
from boxwise.metrics.error_kinds import Errors, Kind
from boxwise.metrics.matching import best_overlap

EDGES = ("x1", "y1", "x2", "y2")
_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl")
# A spreadsheet would read names such as 007, 1e5 and 3-4 as other numbers, or as dates.
_NUMBER_LIKE, _PLAIN_NUMBER = r"^[0-9.][0-9.,:/eE%+ -]*$", r"^(0|[1-9][0-9]{0,10})$"


@dataclass(frozen=True, eq=False)
class Mistakes:
    """`table` is a Polars frame: the false positives, surest first, and then the misses. `truth` is the paired one."""

    table: pl.DataFrame
    truth: Truth

    @classmethod
    def joined(cls, parts: tuple[pl.DataFrame, ...], truth: Truth) -> "Mistakes":
        table = pl.concat(parts).sort("image", "class", *EDGES, "kind")
        return cls(table.sort("score", descending=True, nulls_last=True, maintain_order=True), truth)

    @property
    def counts(self) -> dict[str, int]:
        """How many there are of each kind that occurs, the commonest first."""
        return dict(self.table.group_by("kind").len().sort(-pl.col("len").cast(int), "kind").iter_rows())

    def write(self, path: AnyPath) -> None:
        """Write the table as CSV, TSV, Parquet or JSON Lines, whichever the name says."""
        suffix = table_suffix(path)
        with staged(path) as draft, draft.open("wb") as file:
            if suffix == ".parquet":
                self.table.write_parquet(file)
            elif suffix == ".jsonl":
                self.table.write_ndjson(file)
            else:
                text = pl.col(pl.String)
                at_risk = text.str.contains(_NUMBER_LIKE) & ~text.str.contains(_PLAIN_NUMBER)
                guarded = self.table.with_columns(pl.when(at_risk).then(text.str.replace("^", "'")).otherwise(text))
                # Without the byte-order mark, Excel garbles every name that is not ASCII.
                spreadsheet_safe(guarded).write_csv(
                    file, separator="," if suffix == ".csv" else "\t", include_bom=True, quote_style="non_numeric"
                )


def table_suffix(path: AnyPath) -> str:
    if (suffix := Path(path).suffix.lower()) not in _SUFFIXES or Path(path).is_dir():
        raise BoxwiseError(f"The mistakes are a table, but {path} does not name one. End it in {', '.join(_SUFFIXES)}.")
    return suffix


def mistake_rows(found: Detections, truth: Truth, errors: Errors) -> pl.DataFrame:
    """Return a row for each wrong box, with the object that gives it its kind, and for each missed object."""
    wrong, kinds = found.take(errors.kinds > Kind.HIT), errors.kinds[errors.kinds > Kind.HIT]
    own, anything = best_overlap(wrong, truth), best_overlap(wrong, truth, any_class=True)
    rows, overlaps = (np.where(kinds == Kind.WRONG_CLASS, *both) for both in zip(anything, own, strict=True))
    rows[kinds == Kind.BACKGROUND] = -1

    def keys(catalog: Catalog, positions: np.ndarray) -> pl.Series:
        return pl.Series(catalog.keys, dtype=pl.Int64 if catalog.names is None else pl.String).gather(positions)

    def placed(boxes: Detections | Truth) -> pl.DataFrame:
        named = {"image": keys(truth.images, boxes.image_index), "class": keys(truth.classes, boxes.labels)}
        return pl.DataFrame(named | dict(zip(EDGES, boxes.boxes.T, strict=True)))

    objects = placed(truth)
    involved = objects.drop("image").select(pl.all().name.prefix("object_"))
    at = pl.Series(rows).replace(-1, None)
    boxes = placed(wrong).with_columns(
        *involved.select(pl.all().gather(at)),
        kind=pl.Series([kind.words for kind in Kind]).gather(kinds),
        score=wrong.scores,
        iou=pl.when(at.is_not_null()).then(pl.Series(overlaps)),
    )
    misses = objects.hstack(involved).filter(errors.missed).select(pl.all(), kind=pl.lit("miss"))
    return pl.concat([boxes, misses], how="diagonal").select(
        "image", "kind", "class", "score", *EDGES, *involved.columns, "iou"
    )
