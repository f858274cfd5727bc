"""Telling a format from a path and its content. Each name returned is that of a module in this package."""

import re
from pathlib import Path

from boxwise._support.errors import BoxwiseError
from boxwise.formats.images import files_under
from boxwise.formats.reading import read_bytes

MAX_YAML_BYTES = 1 << 20
VOC_RESULTS_PREFIX = re.compile(r"^(comp\d_([0-9a-f-]{36}_)?)?det_[A-Za-z0-9]+_")
_BY_SUFFIX = {
    ".json": "coco",
    ".csv": "delimited",
    ".tsv": "delimited",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "json_lines",
    ".ndjson": "json_lines",
    ".yaml": "yolo_set",
    ".yml": "yolo_set",
    ".xml": "voc",
}
_BY_NAME = {"coco": "coco", "csv": "delimited", "parquet": "parquet", "jsonl": "json_lines"}
_BY_NAME |= {"yolo": "yolo", "voc": "voc", "mot": "mot"}
_MOT_LINE = re.compile(r'"?[0-9.eE+]+"? *[,;] *"?[-0-9.eE+]+"? *([,;][^,;]*){5}')
_LISTS_AND_NOTES = re.compile(r"(?i)(^|/)(classes|labels|readme[^/]*|license|(train|val|valid|test)+)\.txt$")
_KNOWN = "boxwise reads COCO JSON, CSV, TSV, Parquet, JSON Lines, and YOLO, Pascal VOC and MOTChallenge files"


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1 << 16)


def first_line(path: Path) -> str:
    lines = _head(path).decode("utf-8-sig", "replace").splitlines()
    return next((line.strip()[:1000] for line in lines if line.strip() and not line.startswith("#")), "")


def box_files(folder: Path) -> list[str]:
    """Return a folder's text files without its lists and notes. `train.txt` may also be a class's, or an image's."""
    return [
        name
        for name in files_under(folder, [".txt"])
        if not _LISTS_AND_NOTES.search(name) or re.search(r"(\s+[-+0-9.,eE]+){4}$", first_line(folder / name))
    ]


def recognise(path: Path, scored: bool | None) -> tuple[str, Path]:
    """Return the format, and the file or folder to read: a data set's folder may lead to one file in it."""
    if not path.exists():
        raise BoxwiseError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        return _of_folder(path, scored)
    if not path.is_file():
        raise BoxwiseError(f"{path} is not an ordinary file. Save its content to a file first.")
    head, by_suffix = _head(path), _BY_SUFFIX.get(path.suffix.lower())
    if head.startswith(b"PAR1"):
        return "parquet", path
    if head.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")):
        raise BoxwiseError(
            f"{path} is an archive, a workbook or a model, not a file of boxes. Unpack it, save the sheet as CSV, "
            "or check the order of the arguments."
        )
    line = first_line(path)
    if by_suffix in (None, "coco") and re.match(rb"\s*\{[^\n]*\}[ \r]*\n\s*\{", head.removeprefix(b"\xef\xbb\xbf")):
        return "json_lines", path
    # Seven columns of CSV could as well be a table of ids and boxes that lost its header.
    if _MOT_LINE.match(line) and (by_suffix is None or (by_suffix == "delimited" and line.count(",") >= 8)):
        return "mot", path
    if by_suffix is not None and not (by_suffix == "json_lines" and line.startswith("[")):
        return by_suffix, path
    if line.startswith(("[", "{", "<")):
        return ("voc" if line[0] == "<" else "coco"), path
    if VOC_RESULTS_PREFIX.match(path.name):
        return "voc_results", path
    if not line or re.fullmatch(r"([-+0-9.eE]+\s+){6,9}[-+0-9.eE]+", line):
        return "mot", path
    if re.fullmatch(r"[-+0-9.eE\s]+", line):
        raise BoxwiseError(f"{path} looks like the YOLO file of one image. Give the folder that holds it.")
    if b"\0" in head and not head.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise BoxwiseError(f"{path} is not a file of boxes. {_KNOWN}.")
    return "delimited", path


def mot_files(path: Path, scored: bool | None) -> dict[str, Path]:
    """Return the text file of each sequence by its name, which is empty for a single sequence."""
    if path.is_file():
        return {"": path}
    for name in ("det/det.txt", "gt/gt.txt") if scored else ("gt/gt.txt", "det/det.txt"):
        for single in (path / name, path / Path(name).name):
            if single.is_file():
                return {"": single}
        if files := sorted(path.glob(f"*/{name}")):
            return {file.parents[1].name: file for file in files}
    return {file.stem: file for file in sorted(path.glob("*.txt")) if file.is_file() and file.name != "labels.txt"}


def find_yaml(folder: Path) -> Path | None:
    """Return the file that describes the data set in this folder, if there is one."""
    files = sorted(file for pattern in ("*.yaml", "*.yml") for file in folder.glob(pattern) if file.is_file())
    usual = [file for file in files if file.stem in ("data", "dataset")]
    described = usual or [file for file in files if b"names:" in read_bytes(file, MAX_YAML_BYTES)]
    return described[0] if usual or len(described) == 1 else None


def _of_folder(path: Path, scored: bool | None) -> tuple[str, Path]:
    if described := find_yaml(path):
        return "yolo_set", described
    if (path / "labels").is_dir() and any((path / "labels").rglob("*.txt")):
        return "yolo", path
    if any(path.glob("[Aa]nnotations/*.xml")):
        return "voc", path
    names = files_under(path, (".xml", ".parquet", ".pq", ".json", ".csv", ".tsv", ".jsonl"))
    for kind, suffixes in (("parquet", (".parquet", ".pq")), ("voc", ".xml")):
        if any(name.lower().endswith(suffixes) for name in names):
            return kind, path
    texts = box_files(path)
    if any(name.endswith(("gt/gt.txt", "det/det.txt")) for name in texts):
        return "mot", path
    if texts:
        line = next(filter(None, (first_line(path / name) for name in texts)), "0")
        if _MOT_LINE.match(line) and mot_files(path, scored):
            return "mot", path
        # VOC results start with an image, where YOLO has a class id, and are in pixels.
        by_class = re.fullmatch(r"(?!\d{1,3}(\.0*)?\s)\S.*(\s+\S+){3}\s+(?![01]\b)\S+\s+\S+", line)
        return ("voc_results" if by_class or VOC_RESULTS_PREFIX.match(Path(texts[0]).name) else "yolo"), path
    if len(names) == 1:
        return recognise(path / names[0], scored)
    if not names and scored and {entry.name for entry in path.iterdir()} <= {"labels", "classes.txt"}:
        # This is what a YOLO detector leaves when it finds nothing.
        return "yolo", path
    advice = f"Name one of its files, such as {names[0]}" if names else _KNOWN
    raise BoxwiseError(f"{path} is not a folder of YOLO, VOC, MOTChallenge or Parquet files. {advice}.")


def output_format(path: Path, to: str | None) -> str:
    """Return the format that `to` names, or else the one that the path's name suggests."""
    suffix = path.suffix.lower()
    if to is not None and to not in _BY_NAME:
        raise BoxwiseError(f"{to!r} is not a format. Choose from {', '.join(_BY_NAME)}.")
    if _BY_SUFFIX.get(suffix) == "yolo_set" and to in (None, "yolo"):
        return "yolo_set"
    if to is not None:
        return _BY_NAME[to]
    if suffix in (".yolo", ".voc", ".mot"):
        return suffix[1:]
    if not suffix:
        return "voc" if path.name == "Annotations" else "yolo"
    if suffix == ".xml" or suffix not in (*_BY_SUFFIX, ".txt"):
        raise BoxwiseError(
            f"The name {path} does not say which format to write. End it in .json, .csv, .tsv, .parquet, .jsonl or "
            ".txt (MOTChallenge), or in .yolo, .voc or .mot for a folder."
        )
    return _BY_SUFFIX.get(suffix, "mot")
