import ast
import re
from pathlib import Path

import boxwise
from boxwise._support.settings import as_command, either, setting


def spelled():
    return [setting("max_boxes"), setting("box_format", "xywh"), setting("class_offset", 0), setting("per_class", True)]


def test_the_library_names_keywords_and_a_command_names_options():
    with as_command():
        assert spelled() == ["--max-boxes", "--box-format xywh", "--class-offset 0", "--per-class"]
        assert either("fit()", "boxwise fit") == "boxwise fit"
    assert spelled() == ["max_boxes=", "box_format='xywh'", "class_offset=0", "per_class=True"]
    assert either("fit()", "boxwise fit") == "fit()"


def test_no_message_outside_the_commands_has_an_option_written_into_it():
    def texts(node):
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if isinstance(node, ast.Constant):
            yield str(node.value)
        elif not (is_docstring or (isinstance(node, ast.Call) and getattr(node.func, "id", "") == "either")):
            for child in ast.iter_child_nodes(node):
                yield from texts(child)

    package = Path(boxwise.__file__).parent
    files = [file for file in package.rglob("*.py") if file.relative_to(package).parts[0] != "cli"]
    written = [text for file in files for text in texts(ast.parse(file.read_text(encoding="utf-8")))]
    # Another program's command line keeps its own options.
    assert [text for text in written if re.search(r"(^| )--[a-z]", text) and "optimum-cli" not in text] == []
