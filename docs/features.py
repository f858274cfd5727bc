"""Write features.md from the declarations: python docs/features.py"""

from pathlib import Path

from boxwise.runtime.learned.features import ONE_SOURCE, reductions_of
from boxwise.runtime.learned.source_features import SEVERAL_SOURCES
from boxwise.runtime.relations import PAIR_TERMS

PAGE = Path(__file__).with_suffix(".md")
OPENING = """# Features

What [the default model](how-it-works.md) weighs. These names label explanations and the weights in model files.
Each is declared with its formula, in `runtime/learned/features.py`, `source_features.py` or `runtime/relations.py`;
`python docs/features.py` writes this page from there. Where neighbours are listed, the feature sums over them or takes
their maximum. Those marked * exist only in a model of [several sources](views.md).
"""
TABLES = {
    "evidence": ("Evidence", "The scorer's inputs."),
    "local_terms": ("Local terms", "The scorer gives each candidate its own weights for these."),
    "edge_terms": ("Edge terms", "The refiner mixes these into an edge's move. They are its inputs too."),
    "edge_evidence": ("Edge evidence", "The refiner's further inputs."),
}


def page():
    lines, neighbours = [], {}
    for field, (title, words) in TABLES.items():
        lines += [f"\n## {title}\n\n{words}\n\n| Name | Reduced over |\n|---|---|"]
        plain = getattr(ONE_SOURCE, field)
        for name, feature in (getattr(SEVERAL_SOURCES, field) | plain).items():
            of_box = (lambda it, of_edge=feature: of_edge(it.edges[0])) if field.startswith("edge") else feature
            reductions = reductions_of(of_box)
            neighbours |= {each.over.name: each.over.meaning for each in reductions}
            over = ", ".join(dict.fromkeys(f"{each.over.name} ({each.kind})" for each in reductions))
            lines.append(f"| {name}{'' if name in plain else ' *'} | {over} |")
    lines += ["\n## Pair terms\n\nThe search sums these over the boxes chosen before.\n"]
    lines += [f"- {name}" for name in PAIR_TERMS]
    kinds = [f"| {name} | {meaning} |" for name, meaning in neighbours.items()]
    return "\n".join([OPENING, "| Neighbours | Which |\n|---|---|", *kinds, *lines, ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
