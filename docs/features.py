"""Write features.md from the declarations: python docs/features.py"""

from pathlib import Path

from boxwise.runtime.learned.features import ONE_SOURCE, reductions_of
from boxwise.runtime.relations import PAIR_TERMS

PAGE = Path(__file__).with_suffix(".md")
OPENING = """# Features

These names appear in [explanations](control.md#explanations). *Score mass* is a sum of confidences, and a *better* box
has a higher one. The formulas are in `runtime/learned/features.py`, with those for edges; `source_features.py` adds
those for [several sources](views.md). `python docs/features.py` writes this page."""


def page():
    neighbours = {each.over.name: each.over.meaning for each in reductions_of(*ONE_SOURCE.evidence.values())}
    sections = {
        "A box's neighbours": [f"*{name}*: {meaning}" for name, meaning in neighbours.items()],
        "Of a box": ONE_SOURCE.evidence,
        "Of a box and one that was chosen before it": PAIR_TERMS,
    }
    lists = ("\n- ".join([f"## {title}\n", *names]) for title, names in sections.items())
    return "\n\n".join([OPENING, *lists]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
