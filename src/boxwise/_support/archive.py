"""Model files: a zip of one JSON header and `.npy` arrays. Opening one runs no code."""

import math
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise._support.files import AnyPath, staged

FORMAT_VERSION = 4
MAX_UNPACKED_BYTES = 4 << 30
MAX_HEADER_BYTES = 256 << 20
_HEADER = "header.json"


@dataclass(frozen=True)
class Archive:
    """A model file's content. `header` is plain JSON data."""

    kind: str
    header: dict[str, Any]
    arrays: Mapping[str, np.ndarray]

    def array(self, name: str, dtype: type, *shape: int | None) -> np.ndarray:
        """Return a finite array of this type and shape, in which None stands for any length."""
        array = self.arrays[name]
        fits = array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
        if array.dtype != dtype or not fits or not np.isfinite(array).all():
            raise ValueError(f"array {name} has the wrong type, shape or values")
        return np.require(array, requirements=["C", "A", "W"])


def write_archive(path: AnyPath, archive: Archive) -> None:
    header = {"format_version": FORMAT_VERSION, "kind": archive.kind, **archive.header}
    with staged(path) as draft, zipfile.ZipFile(draft, "w") as file:
        # A ZipInfo carries a fixed date, so the same model gives the same bytes.
        file.writestr(zipfile.ZipInfo(_HEADER), msgspec.json.format(msgspec.json.encode(header)))
        for name, array in archive.arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.compress_type = zipfile.ZIP_DEFLATED
            with file.open(entry, "w", force_zip64=True) as member:
                np.save(member, np.ascontiguousarray(array), allow_pickle=False)


def read_archive(path: AnyPath) -> Archive:
    """Read a model file. A damaged one raises whatever its damage causes; `load` words that."""
    with zipfile.ZipFile(path) as file:
        unpacked = sum(entry.file_size for entry in file.infolist())
        if unpacked > MAX_UNPACKED_BYTES or file.getinfo(_HEADER).file_size > MAX_HEADER_BYTES:
            raise BoxwiseError(
                f"{path} unpacks to more than a model file may ({MAX_UNPACKED_BYTES >> 30} GB, of which "
                f"{MAX_HEADER_BYTES >> 20} MB of header). Check that it is a boxwise model."
            )
        header = msgspec.json.decode(file.read(_HEADER), type=dict[str, Any])
        if (version := header.pop("format_version")) > FORMAT_VERSION:
            raise BoxwiseError(
                f"{path} has model format {version}, from a newer boxwise; this one reads format "
                f"{FORMAT_VERSION}. Upgrade boxwise."
            )
        names = [name for name in file.namelist() if name.endswith(".npy")]
        arrays = {name.removesuffix(".npy"): _read_array(file, name) for name in names}
    return Archive(header.pop("kind"), header, arrays)


def _read_array(file: zipfile.ZipFile, name: str) -> np.ndarray:
    # np.load would allocate whatever shape the array's own header claims.
    with file.open(name) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        return np.frombuffer(member.read(), dtype, math.prod(shape)).reshape(shape)
