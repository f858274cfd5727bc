"""Telling a format from a path and its content. Each name returned is that of a module in this package."""

import re
from pathlib import Path

from boxwise._support.errors import BoxwiseError
from boxwise.formats.images import files_under
from boxwise.formats.listing import LABEL_FOLDERS, box_files
from boxwise.formats.reading import first_line, head_of, head_text, read_bytes

MAX_YAML_BYTES = 1 << 20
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
# The text formats have their names in `text.FORMATS`.
READERS = {
    "coco": "coco",
    "csv": "delimited",
    "parquet": "parquet",
    "jsonl": "json_lines",
    "voc": "voc",
    "cvat": "cvat",
}
READERS |= {"labelme": "labelme", "label-studio": "label_studio", "darknet": "darknet"}
# Keys that only one kind of JSON has. Its reader then checks the whole file.
_JSON_KEYS = {
    "coco": r'"(image_id|category_id)"\s*:.{0,2000}"bbox"\s*:|"(images|categories)"\s*:\s*\[\s*\{',
    "labelme": r'"shapes"\s*:\s*\[|"image(Path|Data)"\s*:',
    "label_studio": r'^\s*\[.*"((annotations|completions|predictions)"\s*:\s*\[.*"(result|data)|original_width)"\s*:'
    r'|^\s*\[.*"((rectanglelabels|framesCount)"\s*:|data"\s*:\s*\{.*"predictions"\s*:\s*\[)',
    "darknet": r'"frame_id"\s*:.{0,2000}"objects"\s*:\s*\[',
}
_LINE_OF_NUMBERS = re.compile(r'([\s,;"]+[-+]?[0-9.]+([eE][-+]?[0-9]+)?){4}|^(imagesource|gsd):')
_KNOWN = (
    "boxwise reads COCO, CSV, TSV, Parquet, JSON Lines, YOLO, Pascal VOC, MOTChallenge, KITTI, VisDrone, DOTA, "
    "LabelMe, CVAT, Label Studio, Darknet's JSON and the text files of mAP scripts"
)


def recognise(path: Path, scored: bool | None) -> tuple[str, Path]:
    """Return the format, and the file or folder to read: a data set's folder may lead to one file in it."""
    if not path.exists():
        raise BoxwiseError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        return _of_folder(path, scored)
    if not path.is_file():
        raise BoxwiseError(f"{path} is not an ordinary file. Save its content to a file first.")
    return _of_file(path), path


def _of_file(path: Path) -> str:
    head, by_suffix = head_of(path), _BY_SUFFIX.get(path.suffix.lower())
    if head.startswith(b"PAR1") or by_suffix == "parquet":
        return "parquet"
    if head.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")):
        raise BoxwiseError(
            f"{path} is an archive, a workbook or a model, not a file of boxes. Unpack it, save the sheet as CSV, "
            "or check the order of the arguments."
        )
    text, line = head_text(path), first_line(path)[:1000]
    if by_suffix == "yolo_set":
        return by_suffix
    if by_suffix == "voc" or (by_suffix is None and line.startswith("<")):
        return "cvat" if re.match(r"(?s)(\s|<[?!][^>]*>)*<annotations\b", text) else "voc"
    if by_suffix in ("coco", "json_lines") or (by_suffix is None and line.startswith(("[", "{"))):
        return _of_json(path, text, by_suffix)
    if by_suffix == "delimited":
        # Seven columns of CSV could as well be a table of ids and boxes that lost its header.
        return "text" if line.count(",") >= 8 and re.fullmatch(r'[-+0-9.eE,\s"]+', line) else by_suffix
    if "\0" in text:
        raise BoxwiseError(f"{path} is not a file of boxes. {_KNOWN}.")
    return "text" if not line or _LINE_OF_NUMBERS.search(line) else "delimited"


def _of_json(path: Path, head: str, by_suffix: str | None) -> str:
    if re.search(r'"gtboxes"\s*:', head):
        raise BoxwiseError(
            f"{path} is in the format of CrowdHuman, which is not read: each person has three boxes. Write one of "
            "fbox, vbox or hbox as COCO JSON, with iscrowd for masks and ignored boxes."
        )
    if re.match(r"\s*\{[^\n]*\}[ \r]*\n\s*\{", head) or (by_suffix == "json_lines" and head.lstrip()[:1] != "["):
        return "json_lines"
    return next((kind for kind, keys in _JSON_KEYS.items() if re.search(keys, head, re.DOTALL)), "coco")


def find_yaml(folder: Path) -> Path | None:
    """Return the file that describes the data set in this folder, if there is one."""
    files = sorted(file for pattern in ("*.yaml", "*.yml") for file in folder.glob(pattern) if file.is_file())
    usual = [file for file in files if file.stem in ("data", "dataset")]
    described = usual or [file for file in files if b"names:" in read_bytes(file, MAX_YAML_BYTES).lower()]
    return described[0] if usual or len(described) == 1 else None


def _of_folder(path: Path, scored: bool | None) -> tuple[str, Path]:
    if described := find_yaml(path):
        return "yolo_set", described
    if any(any((path / name).rglob("*.txt")) for name in LABEL_FOLDERS):
        return "text", path
    if (file := next(path.glob("[Aa]nnotations/[!.]*.xml"), None)) and _of_file(file) == "voc":
        return "voc", path
    names = files_under(path, (".xml", ".parquet", ".pq", ".json", ".csv", ".tsv", ".jsonl", ".odgt"))
    xml, json = ([name for name in names if name.lower().endswith(suffix)] for suffix in (".xml", ".json"))
    if xml and _of_file(path / xml[0]) == "cvat":
        names = xml
    elif any(name.lower().endswith((".parquet", ".pq")) for name in names):
        return "parquet", path
    elif xml:
        return "voc", path
    elif json and _of_file(path / json[len(json) // 2]) == "labelme":
        return "labelme", path
    elif box_files(path):
        return "text", path
    if len(names) == 1:
        return recognise(path / names[0], scored)
    if not names and scored and {entry.name for entry in path.iterdir()} <= {"labels", "classes.txt"}:
        # This is what a YOLO detector leaves when it finds nothing.
        return "text", path
    advice = f"Name one of its files, such as {names[0]}" if names else _KNOWN
    raise BoxwiseError(f"{path} is not a folder of label files or of Parquet parts. {advice}.")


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
