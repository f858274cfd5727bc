"""The machines that a library can be for, and linking for them."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from boxwise._support.errors import BoxwiseError
from boxwise._support.settings import one_of


class Target(NamedTuple):
    """`shared` is the suffix of its shared libraries. `zig` is Zig's name for it, where Zig can link one."""

    name: str
    triple: str
    shared: str
    zig: str = ""

    @property
    def pointer_bytes(self) -> int:
        return 4 if self.triple.startswith(("wasm32", "armv7")) else 8

    @property
    def is_here(self) -> bool:
        return self.name == this_machine()


_TARGETS = (
    Target("x86_64-linux", "x86_64-unknown-linux-gnu", ".so", "x86_64-linux-gnu.2.17"),
    Target("aarch64-linux", "aarch64-unknown-linux-gnu", ".so", "aarch64-linux-gnu.2.17"),
    Target("aarch64-android", "aarch64-unknown-linux-android24", ".so"),
    Target("aarch64-macos", "arm64-apple-macosx11.0.0", ".dylib", "aarch64-macos.11.0"),
    Target("x86_64-macos", "x86_64-apple-macosx11.0.0", ".dylib", "x86_64-macos.11.0"),
    Target("aarch64-ios", "arm64-apple-ios14.0.0", ".dylib"),
    Target("x86_64-windows", "x86_64-w64-windows-gnu", ".dll", "x86_64-windows-gnu"),
    Target("wasm32", "wasm32-unknown-unknown", ".wasm", "wasm32-freestanding"),
)
TARGETS = {target.name: target for target in _TARGETS}
SUFFIXES = (".so", ".dylib", ".dll", ".a", ".o", ".wasm")
_INSTALL_ZIG = 'Install the native extra (in the boxwise folder, run pip install ".[native]")'


def this_machine() -> str:
    processor, system = platform.machine().lower(), platform.system().lower()
    return f"{ {'amd64': 'x86_64', 'arm64': 'aarch64'}.get(processor, processor) }-{system.replace('darwin', 'macos')}"


def target_for(path: Path, name: str | None) -> Target:
    """Return the target that was named, or else the one that the suffix implies, or else this kind of machine."""
    suffix = path.suffix.lower()
    if name is None:
        fitting = [each.name for each in _TARGETS if suffix in (each.shared, ".a", ".o")]
        name = this_machine() if this_machine() in fitting or suffix in (".a", ".o") else fitting[0]
    target = TARGETS[one_of("target", name, TARGETS)]
    if suffix not in (".a", ".o") and (suffix != target.shared or not target.zig):
        choices = (
            f"{target.shared}, .a or .o" if target.zig else ".a or .o, and link that with the platform's own tools"
        )
        raise BoxwiseError(f"{path} is no name for a library for {name}. End it in {choices}.")
    if suffix != ".o" and not tool_for(target, suffix):
        here = "a C compiler, or " * target.is_here
        raise BoxwiseError(f"Making {path} needs {here}Zig. {_INSTALL_ZIG}, or write an object file, which ends in .o.")
    return target


def tool_for(target: Target, suffix: str) -> list[str] | None:
    """Return the command that makes such a file from an object file: this machine's own if it will do, or Zig's."""
    own = ["ar"] if suffix == ".a" else shlex.split(os.environ.get("CC", "")) or ["cc"]
    if target.is_here and shutil.which(own[0]):
        return own
    if not find_spec("ziglang"):
        return None
    return [sys.executable, "-m", "ziglang", *(["ar"] if suffix == ".a" else ["cc", "-target", target.zig])]


def link(code: Path, output: Path, target: Target, exported: Iterable[str]) -> None:
    """Make a library beside an object file. For a `.dll`, its import library is there too, as `.lib`."""
    name, suffix = output.name, output.suffix.lower()
    options = {
        ".a": ["rcs"],
        ".so": ["-shared", "-s", f"-Wl,-soname,{name}", "-o"],
        ".dylib": ["-shared", f"-Wl,-install_name,@rpath/{name}", "-o"],
        ".dll": ["-shared", "-s", f"-Wl,--out-implib,{output.stem}.lib", "-o"],
        ".wasm": ["-O2", "-s", "-Wl,--no-entry", *(f"-Wl,--export={each}" for each in exported), "-o"],
    }[suffix]
    command = [*(tool_for(target, suffix) or ()), *options, f"./{name}", code.name, *["-lm"] * (suffix == ".so")]
    done = subprocess.run(command, cwd=code.parent, capture_output=True, text=True, errors="replace")
    if done.returncode:
        reason = done.stderr.strip().partition("\n")[0]
        raise BoxwiseError(f"Linking {name} failed ({reason}). Write an object file, which ends in .o, and link that.")
