"""Build the API reference from the docstrings, with pdoc: python docs/api.py [FOLDER]

It covers the names of `boxwise`, the types that they return, and every module that the manual imports from.
"""

import re
import sys
import warnings
from importlib import import_module
from pathlib import Path

import pdoc

DOCS = Path(__file__).parent
RESULTS = (
    "boxwise.layout.comparison",
    "boxwise.runtime.hand_made",
    "boxwise.layout.model",
    "boxwise.layout.explanation",
    "boxwise.runtime.summary",
    "boxwise.metrics",
    "boxwise.metrics.confusion",
)

manual = "\n".join(page.read_text(encoding="utf-8") for page in DOCS.rglob("*.md"))
shown = sorted({"boxwise", *RESULTS, *re.findall(r"^from (boxwise[\w.]*) import", manual, re.MULTILINE)})
# pdoc does not see a name that is imported on first use.
for module in map(import_module, shown):
    vars(module).update({name: getattr(module, name) for name in getattr(module, "__all__", ())})

# pdoc only warns of a module that it cannot import, and of an annotation that it cannot resolve.
warnings.filterwarnings("error", module="pdoc")
pdoc.render.configure(docformat="google", show_source=False)
pdoc.pdoc(*shown, output_directory=Path(sys.argv[1] if sys.argv[1:] else "build/api"))
