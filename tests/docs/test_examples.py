"""The manual's examples. Each page runs from top to bottom, in a copy of the folder that `boxwise demo` writes.

In shell blocks, only the commands of boxwise run. A block under `<!-- not run: REASON -->` needs something that the
demo lacks, and is only checked for names that do not exist.
"""

import ast
import re
import shlex
import shutil
import socket
from pathlib import Path

import pytest
import typer

import boxwise
from boxwise.cli import app
from boxwise.demo import pipeline

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page):
    """Yield each block's language, its code padded down to its own line, and whether it runs."""
    text = page.read_text(encoding="utf-8")
    for block in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        above = text[: block.start()]
        runs = not above.rstrip().rpartition("\n")[2].startswith("<!-- not run: ")
        yield block[1], "\n" * (above.count("\n") + 1) + block[2], runs


def commands(language, code):
    lines = code.replace("\\\n", " ").splitlines() if language in ("sh", "bash") else []
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("boxwise ")]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        for name, count in {"DETECTOR_SCENES": 30, "FIT_SCENES": 80, "TEST_SCENES": 30}.items():
            patch.setattr(pipeline, name, count)
        pipeline.run_demo(folder)
        yield folder


@each_page
@pytest.mark.filterwarnings("ignore::boxwise.BoxwiseWarning")
def test_the_examples_run(page, demo, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "demo"))
    monkeypatch.setenv("MPLBACKEND", "agg")
    # A framework takes a file that is missing for something to download.
    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect"), (socket.socket, "connect_ex")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("An example that runs must need no network."))
    names = {}
    for language, code, runs in blocks(page):
        if runs and language == "python":
            exec(compile(code, str(page), "exec"), names)
        for command in commands(language, code) if runs else []:
            result = cli(*command)
            assert result.status == 0, f"boxwise {shlex.join(command)}: {result.err}"


@each_page
def test_the_examples_name_only_what_exists(page):
    for language, code, _ in blocks(page):
        for node in ast.walk(ast.parse(code, str(page))) if language == "python" else []:
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "boxwise":
                # Read and not imported, since an adapter's framework need not be installed.
                stem = ROOT.joinpath("src", *node.module.split("."))
                source = (stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")).read_text("utf-8")
                assert all(re.search(rf"\b{name.name}\b", source) for name in node.names), ast.unparse(node)
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "boxwise":
                assert hasattr(boxwise, node.attr), f"boxwise.{node.attr}"
        for words in commands(language, code):
            command, options = typer.main.get_command(app), {"--help"}
            for word in ["", *words]:
                command = getattr(command, "commands", {}).get(word, command)
                options |= {name for option in command.params for name in option.opts + option.secondary_opts}
            used = {word.partition("=")[0] for word in words if re.match("--?[a-zA-Z]", word)}
            assert used <= options, shlex.join(words)
            assert not hasattr(command, "commands") or used & {"--help", "--version"}, shlex.join(words)


@each_page
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], path
