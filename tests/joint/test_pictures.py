import copy
from xml.etree import ElementTree

import numpy as np

from boxwise import Catalog
from boxwise.joint.pictures import KernelLink, links, save_pictures


def test_links_are_relative_to_the_regions_and_point_at_the_class_that_is_helped():
    weights = np.array([[0.9, 0.09, 0.01, 0], [0, 0.03, 0.97, 0], [1, 0, 0, 0]])
    assert [KernelLink(*link[:2], round(link.strength, 6)) for link in links(weights)] == [KernelLink(1, 0, 0.1)]


def test_class_names_stay_text(model, tmp_path):
    names = ("$\\frac{$", '"]; <b>&amp;\\N', "猫\x1b")
    renamed = copy.copy(model)
    renamed.catalog = Catalog(names=names)
    save_pictures(renamed, tmp_path / "out")
    for picture in ("weights", "graph", "precision-recall"):
        texts = set(ElementTree.parse(tmp_path / "out" / f"{picture}.svg").getroot().itertext())
        assert {*names[:2], "猫 "} <= texts
    dot = (tmp_path / "out" / "graph.dot").read_text(encoding="utf-8")
    assert r'c1 [label="\"]; <b>&amp;amp;\\N"];' in dot and "c0 -> c1" in dot
