import re
import subprocess
import sys
from collections import Counter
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


def test_opening_a_model_loads_nothing_that_only_fitting_or_files_need():
    model = Path(__file__).parent / "models" / "format-1" / "learned.boxwise"
    heavy = "{'scipy.sparse', 'sklearn', 'polars', 'pyarrow', 'matplotlib'}"
    program = f"import sys, boxwise; boxwise.load({str(model)!r}); print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
