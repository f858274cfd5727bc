import ast
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import boxwise


def test_a_documented_module_is_there_after_importing_the_package():
    code = "import boxwise; boxwise.formats.read_pair; assert not hasattr(boxwise, 'nothing')"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_no_two_classes_share_a_name():
    sources = (path.read_text(encoding="utf-8") for path in Path(boxwise.__file__).parent.rglob("*.py"))
    names = Counter(name for source in sources for name in re.findall(r"^class ([A-Z]\w*)", source, re.MULTILINE))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


def test_opening_and_calling_a_model_load_little():
    model = Path(__file__).parent / "models" / "format-1" / "learned.boxwise"
    program = f"import sys, boxwise; boxwise.load({str(model)!r})([[0, 0, 9, 9]], [0.5], [0]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"scipy.sparse", "sklearn", "polars", "pyarrow", "matplotlib", "PIL"} & set(loaded)
    assert 20 < sum(name.startswith("boxwise") for name in loaded) <= 60


def test_no_files_import_each_other_in_a_circle():
    root = Path(boxwise.__file__).parent
    files = {".".join(path.relative_to(root.parent).with_suffix("").parts): path for path in root.rglob("*.py")}
    files = {name.removesuffix(".__init__"): path for name, path in files.items()}

    def imported(node):
        if isinstance(node, ast.ImportFrom):
            yield from (full if (full := f"{node.module}.{name.name}") in files else node.module for name in node.names)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            for child in ast.iter_child_nodes(node):
                yield from imported(child)

    graph = {name: set(imported(ast.parse(path.read_bytes()))) & set(files) for name, path in files.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(files)
