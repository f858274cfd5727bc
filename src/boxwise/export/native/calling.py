"""Calling a written library from Python, to check it: in this process, or under Node for WebAssembly.

All of a call's arrays lie in one block of memory, which is run wherever the library can be.
"""

import ctypes
import shutil
import struct
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from boxwise._support.errors import BoxwiseError
from boxwise.adapters.raw import Frame, Size
from boxwise.export.feeds import Feed
from boxwise.export.native.emitting import ERRORS
from boxwise.export.native.video import NOT_DUE
from boxwise.export.targets import Target, tool_for
from boxwise.runtime.video.stage import NEXT_FRAME

BOX = np.dtype([("box", "f4", 4), ("score", "f4"), ("class_id", "i4"), ("index", "i4"), ("track", "i4")])
# Past any module's own data.
_WASM_BASE = 1 << 29
_NODE = """
const fs = require("fs"), [module, block, calls, base] = process.argv.slice(1), content = fs.readFileSync(block);
const library = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync(module))).exports;
library.memory.grow(Math.ceil((+base + content.length - library.memory.buffer.byteLength) / 65536));
const memory = new Uint8Array(library.memory.buffer, +base, content.length);
memory.set(content);
console.log(JSON.parse(fs.readFileSync(calls)).map(([name, values]) => library[name](...values)).join(" "));
fs.writeFileSync(block, memory);
"""


class Address(int):
    """A place in the block."""


# It lies after all the rest.
_WORKSPACE = Address(-1)


def columns_of(feed: Feed) -> list[np.ndarray | None]:
    """Return the arrays that `run_sources` takes."""
    kinds = {"boxes": "f4", "scores": "f4", "classes": "i4", "sources": "i4", "windows": "f4"}
    return [np.ascontiguousarray(feed[name], kind) if name in feed else None for name, kind in kinds.items()]


class Calls:
    """Gathers calls, and then makes them. They share one workspace. After `start_video`, images are its frames."""

    def __init__(self, prefix: str, target: Target) -> None:
        self._prefix, self._target, self._block = prefix, target, bytearray(8)
        self._calls: list[tuple[str, list[Any]]] = []
        self._pointers: list[int] = []
        self._video: list[Any] = []
        self._workspace_size = ctypes.c_size_t(0)

    def _put(self, content: bytes | np.ndarray | None) -> Address:
        """Null for None."""
        if content is None:
            return Address(0)
        start = len(self._block)
        self._block += content if isinstance(content, bytes) else content.tobytes()
        self._block += bytes(-len(self._block) % 8)
        return Address(start)

    def _add(self, name: str, arguments: list[Any], capacity: int) -> None:
        self._calls.append((name, [*arguments, self._put(bytes(capacity * BOX.itemsize)), capacity]))

    def _add_image(self, name: str, arguments: list[Any], workspace_size: int, capacity: int) -> None:
        self._workspace_size.value = max(self._workspace_size.value, workspace_size)
        if self._video:
            name, arguments = f"video_{name}", [*self._video, NEXT_FRAME, *arguments]
        self._add(name, [*arguments, _WORKSPACE, self._workspace_size], capacity)

    def start_video(self, size: int) -> None:
        self._video = [self._put(bytes(size)), ctypes.c_size_t(size)]
        self._calls.append(("video_start", self._video))

    def flush(self, capacity: int) -> None:
        self._add("video_flush", self._video, capacity)

    def run(self, feed: Feed, workspace_size: int, capacity: int) -> None:
        arguments = [*map(self._put, columns_of(feed)), len(feed["scores"]), *map(float, feed["size"])]
        self._add_image("run_sources", arguments, workspace_size, capacity)

    def detect(
        self, outputs: Sequence[np.ndarray], frame: Frame, canvas: Size, workspace_size: int, capacity: int
    ) -> None:
        pointer, tensors = "Q" if self._target.pointer_bytes == 8 else "I", b""
        places = [self._put(output.astype("f4")) for output in outputs]
        for place, output in zip(places, outputs, strict=True):
            self._pointers.append(len(self._block) + len(tensors))
            tensors += struct.pack(f"<{pointer}iiifii", place, 0, len(output), output.size // len(output), 0, 0, 0)
        arguments = [self._put(tensors), self._put(np.array([frame.size, frame.corner, frame.extent, canvas], "f4"))]
        self._add_image("detect", arguments, workspace_size, capacity)

    def results(self, library: Path) -> list[np.ndarray]:
        """Return the `BOX`es of each image or frame that came out. `library` is in a folder that may be written to."""
        workspace, block = len(self._block), np.zeros(len(self._block) + self._workspace_size.value, np.uint8)
        block[:workspace], is_wasm = np.frombuffer(self._block, np.uint8), self._target.shared == ".wasm"
        base = _WASM_BASE if is_wasm else block.ctypes.data
        for place in self._pointers:
            block[place : place + self._target.pointer_bytes].view(f"u{self._target.pointer_bytes}")[0] += base

        def in_c(value: Any) -> Any:
            if isinstance(value, Address):
                return ctypes.c_size_t(value and base + (workspace if value is _WORKSPACE else value))
            return ctypes.c_float(value) if isinstance(value, float) else value

        calls = [(f"{self._prefix}_{name}", list(map(in_c, values))) for name, values in self._calls]
        if is_wasm:
            counts, block = _under_node(library, calls, block)
        else:
            loaded = ctypes.CDLL(str(library))
            counts = [getattr(loaded, name)(*values) for name, values in calls]
        if error := next((count for count in counts if count < 0 and count != NOT_DUE), 0):
            raise BoxwiseError(f"The library refused an image that it was checked on: {ERRORS[error][1]}.")
        return [
            np.frombuffer(block, BOX, count, values[-2])
            for (name, values), count in zip(self._calls, counts, strict=True)
            if count != NOT_DUE and name != "video_start"
        ]


def _under_node(library: Path, calls: list[tuple[str, list[Any]]], block: np.ndarray) -> tuple[list[int], np.ndarray]:
    files = library.with_name("block"), library.with_name("calls")
    block.tofile(files[0])
    files[1].write_bytes(msgspec.json.encode(calls, enc_hook=lambda value: value.value))
    done = subprocess.run(["node", "-e", _NODE, library, *files, str(_WASM_BASE)], capture_output=True, text=True)
    if done.returncode:
        raise BoxwiseError(f"Node cannot run {library.name}, so nothing was written. It needs Node 16.4 or later.")
    return list(map(int, done.stdout.split())), np.fromfile(files[0], np.uint8)


def can_run(target: Target) -> bool:
    runs = shutil.which("node") if target.shared == ".wasm" else target.is_here
    return bool(runs and tool_for(target, target.shared))
