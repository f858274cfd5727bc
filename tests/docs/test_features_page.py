import runpy
from pathlib import Path


def test_the_page_of_features_is_up_to_date():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "features.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "Run python docs/features.py"
