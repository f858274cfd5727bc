"""Finding what a data.yaml names: first as Ultralytics does, and then as if the data set had been moved."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec

from boxwise._support.errors import BoxwiseError, warn
from boxwise.formats.listing import swap_folder
from boxwise.pairing.names import without_suffix


class UltralyticsSettings(msgspec.Struct):
    datasets_dir: str


def data_sets_folder() -> Path:
    """Return the folder in which Ultralytics looks for a relative `path`."""
    user = Path(os.path.expanduser("~"))
    usual = {"win32": user / "AppData/Roaming", "darwin": user / "Library/Application Support"}
    home = os.getenv("YOLO_CONFIG_DIR") or usual.get(sys.platform) or os.getenv("XDG_CONFIG_HOME") or user / ".config"
    # Older releases put no folder of their own into YOLO_CONFIG_DIR.
    for name in ("Ultralytics/settings.json", "settings.json")[: 2 if os.getenv("YOLO_CONFIG_DIR") else 1]:
        with suppress(OSError, ValueError):
            content = Path(os.path.expanduser(home), name).read_bytes()
            return Path(msgspec.json.decode(content, type=UltralyticsSettings).datasets_dir)
    return Path("datasets")


def _as_path(text: str) -> Path:
    return Path(os.path.expanduser(text.replace("\\", "/").replace("\0", "?")))


def _is_there(place: Path) -> bool:
    """Labels are enough, since their images may be kept elsewhere."""
    labels = swap_folder(Path(os.path.abspath(place)).as_posix(), "images", "labels")
    return any(map(os.path.exists, (str(place), labels, without_suffix(labels) + ".txt")))


class Places:
    """The paths of one data.yaml, whose `path:` is `root`."""

    def __init__(self, file: Path, root: str | None) -> None:
        self.file, self.home = file, Path(os.path.abspath(file)).parent
        self.root = None if root is None else _as_path(root)

    @cached_property
    def _roots(self) -> list[Path]:
        if self.root is None:
            return [self.home]
        roots = [self.root, data_sets_folder() / self.root, self.home / self.root]
        # A relative path is often meant from the folder above, where the command that trained was run.
        roots += [self.home] if self.root.name == self.home.name else [self.home / self.root.name]
        return [Path(os.path.abspath(root)) for root in roots if os.path.isdir(root)]

    def find(self, entry: str) -> Path:
        """Return the file or folder that a split, or `names`, stands for."""
        given = _as_path(entry)
        # Roboflow writes ../valid/images for a folder beside the file.
        spellings = [given, Path(*given.parts[1:])] if given.parts[:1] == ("..",) else [given]
        places = [Path(os.path.abspath(root / each)) for root in self._roots for each in spellings]
        places = [place for place in ([given] if given.is_absolute() else places) if _is_there(place)]
        if not places:
            return self._moved(given, self.file)
        beside = Path(os.path.abspath(self.home / (self.root or "") / given))
        if beside in places and os.path.realpath(beside) != os.path.realpath(places[0]):
            warn(f"Reading {places[0]}, as Ultralytics would from here, and not {beside}. Make `path` absolute.")
        return places[0]

    def listed(self, lines: Sequence[str], file: Path) -> list[str]:
        """Return the images that a list names. Those of one folder are looked for together."""
        folders: dict[str, list[str]] = {}
        for line in lines:
            folder, slash, name = line.replace("\\", "/").rpartition("/")
            folders.setdefault(folder + slash, []).append(name)
        files = []
        for folder, names in folders.items():
            given = _as_path(folder)
            # Ultralytics takes ./ from the list's own folder, and any other relative path from the current one.
            bases = [file.parent] if folder.startswith("./") else [Path(), file.parent]
            places = [base / given for base in (*bases, *self._roots)]
            place = next((place for place in places if _has_any(place, names)), None) or self._moved(given, file, names)
            files += [f"{Path(os.path.abspath(place)).as_posix()}/{name}" for name in names]
        return files

    def _moved(self, given: Path, file: Path, names: Sequence[str] = ()) -> Path:
        """Look beside the data.yaml for the end of a path that leads nowhere. What is there may be another data set."""
        whole = (self.root or Path()) / given
        elsewhere = self.root is not None and any(
            not root.is_relative_to(self.home) for root in self._roots if root.name == self.root.name
        )
        for dropped, place in self._endings(whole, 1 if names or len(given.parts) == 1 else 2):
            if not (_has_any(place, names) if names else _is_there(place)):
                continue
            # CVAT starts its lists with data/, as Darknet wants them.
            if dropped in (self.home.name, "data"):
                return place
            if not elsewhere and (self.root is None or self.file.stem in ("data", "dataset")):
                warn(
                    f"{file} names {whole}, which does not exist. Reading {place}; check that it is the same data set."
                )
                return place
        raise BoxwiseError(
            f"{file} names {str(whole)[:200]}, which is not in the current folder, in {data_sets_folder()} or beside "
            f"{self.file.name}. Correct it, or make `path` the data set's absolute path."
        )

    def _endings(self, whole: Path, shortest: int) -> Iterator[tuple[str, Path]]:
        """Yield each end of a path, placed beside the data.yaml, with the folder's name that came before it."""
        parts = whole.parts[-40:]
        for at in range(1, len(parts) - shortest + 1):
            yield parts[at - 1], self.home.joinpath(*parts[at:])


def _has_any(folder: Path, names: Sequence[str]) -> bool:
    return any(_is_there(folder / name) for name in names[:200])
