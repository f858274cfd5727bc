"""The HTML page: one file, which loads nothing."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath, staged
from boxwise._support.progress import progress
from boxwise._support.settings import setting
from boxwise._support.text import counted, some
from boxwise.data.detections import Detections, Truth
from boxwise.grouping import Grouping
from boxwise.report import plots, wording
from boxwise.report.gallery import make_gallery
from boxwise.report.goals import goal_rows
from boxwise.report.influences import SURE
from boxwise.report.maps import relation_parts
from boxwise.report.over_time import time_rows
from boxwise.report.scenes import BLANK, COLOURS, MOST_MARKS
from boxwise.report.shares import merge_of
from boxwise.report.study import Study
from boxwise.report.svg import as_svg
from boxwise.runtime.operating import Curve


def check_path(path: AnyPath) -> None:
    """Refuse a name that a browser would not open as a page, and that may well be a file of data."""
    if Path(path).suffix.lower() not in (".html", ".htm") or Path(path).is_dir():
        raise BoxwiseError(f"The report is a web page, but {path} does not name one. Use a name like report.html.")


def write_report(
    model: Any,
    found: Detections | None,
    truth: Truth,
    path: AnyPath,
    images: AnyPath | None = None,
    *,
    split: str | None = None,
    groups: Grouping = "auto",
    same_scenes: bool = False,
) -> Study:
    """Write the page for a layout or joint model, and return the figures behind it. The arguments are `Study`'s."""
    check_path(path)
    with progress("Writing the report", None):
        study = Study(model, found, truth, images, split=split, groups=groups, same_scenes=same_scenes)
        page = _render(study)
    with staged(path) as draft:
        # A file name that is not valid Unicode has lone surrogates. The script's hash needs its line ends unchanged.
        draft.write_text(page, encoding="utf-8", errors="replace", newline="\n")
    return study


def _render(study: Study) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("boxwise.report", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "points": lambda share, digits=2: f"{100 * share:.{digits}f}",
        "gain": lambda share, digits=2: wording.signed(100 * share, digits),
        "share": lambda share, digits=3: f"{share:.{digits}f}" if np.isfinite(share) else "–",
        "percent": lambda share: f"{100 * share:.2f}%",
        "number": "{:,}".format,
        "counted": counted,
        "some": some,
        "duration": wording.duration,
        "interval": wording.interval,
        "threshold": wording.threshold,
        "file_name": lambda source: PurePath(source).name,
    }
    script = (files("boxwise.report") / "assets/page.js").read_text(encoding="utf-8")
    charts = {"curves": plots.draw_precision_recall, "reliability": plots.draw_reliability, "errors": plots.draw_errors}
    merge = merge_of(study)
    return environment.get_template("page.html").render(
        study=study,
        verdict=wording.verdict(study),
        findings=wording.findings(study, merge),
        merge=merge,
        over_time=time_rows(study),
        goals=goal_rows(study),
        grouping=wording.grouping(study),
        fitted_warning=wording.fitted_warning(study),
        charts={name: as_svg(draw, study) for name, draw in charts.items()},
        classes=_class_rows(study),
        curves=_curves(study),
        gallery=make_gallery(study),
        colours=COLOURS | {"blank": BLANK},
        most_marks=MOST_MARKS,
        sure=SURE,
        images_setting=setting("images"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        **(_joint_parts(study) if study.is_joint else _layout_parts(study)),
    )


def _class_rows(study: Study) -> list[dict[str, Any]]:
    before, after = (side.class_ap[study.labels] for side in study.sides)
    columns = {
        "label": study.labels,
        "name": study.truth.classes.take(study.labels).keys,
        "objects": study.objects[study.labels],
        "before": before.mean(axis=1),
        "after": after.mean(axis=1),
        "gain": (after - before).mean(axis=1),
        "before50": before[:, 0],
        "after50": after[:, 0],
    }
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return sorted(rows, key=lambda row: -row["objects"])


def _curves(study: Study) -> dict[str, list[list[int]]]:
    """Return the precisions before and after in thousandths, pooled and for each class."""

    def thousandths(curve: Curve) -> list[int]:
        return (1000 * curve.interpolated()[1]).round().astype(int).tolist()

    by_class = {str(at): [thousandths(side.class_curves[at]) for side in study.sides] for at in study.labels}
    return by_class | {"all": [thousandths(side.curve) for side in study.sides]}


def _layout_parts(study: Study) -> dict[str, Any]:
    return {
        "sources": as_svg(plots.draw_gain_sources, study),
        **relation_parts(study.influences),
        **(_link_parts(study) if study.links else {}),
    }


def _link_parts(study: Study) -> dict[str, Any]:
    proposing = plots.proposing_links(study)
    size = 4.4, 0.6 + 0.17 * max(min(len(proposing), plots.MOST_LINKS), 6)
    served = {link.labelled for link in proposing}
    return {
        "proposing": proposing,
        "unserved": [key for key in study.truth.classes.take(study.labels).keys if key not in served],
        "most_links": plots.MOST_LINKS,
        "links_plot": as_svg(plots.draw_links, study, size),
    }


def _joint_parts(study: Study) -> dict[str, Any]:
    from boxwise.joint.pictures import draw_graph, draw_weights, links

    side = float(np.clip(3.5 + 0.12 * len(study.model.classes), 4.2, 12))
    return {
        "weights": as_svg(draw_weights, study.model, (side * 1.1, side)),
        "graph": as_svg(draw_graph, study.model, (side * 1.1, side)),
        "picture_width": side * 1.1,
        "links": links(study.model.weight_matrix)[:12],
    }
