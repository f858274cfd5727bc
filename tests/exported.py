"""Models of every kind to export, and ways to run a graph beside its model."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import merged
import numpy as np
import onnxruntime
from altered import altered
from synthetic import made_up

import boxwise
from boxwise.data.scales import Squash
from boxwise.data.source_map import SourceMap
from boxwise.export.agreement import agreement
from boxwise.export.feeds import called, feeds_of
from boxwise.runtime.hand_made import HandMade
from boxwise.runtime.link_table import INFORMS, LEADS, PROPOSES, RENAMES, LinkTable
from boxwise.runtime.links import Links, LinksHeader
from boxwise.runtime.rules import Rules

PINNED = Path(__file__).parent / "models" / "format-1"
A, B, C = (f"class {at:04}" for at in range(3))
RULES = {"exclusive": [(A, B, C)], "nested": [(A, B)], "at_most": {C: 2}}
onnxruntime.disable_telemetry_events()


def pinned(name):
    model = boxwise.load(PINNED / f"{name}.boxwise")
    if name == "hand-made":
        # Its own calibration is so flat that all scores would agree.
        return altered(model, knots=pinned("learned").fitted.knots)
    return model


def with_method(model, method, **more):
    """Return the model as it would be had `fit` chosen this hand-made method."""
    return altered(model, scorer=replace(method, sources=model.sources, **more), rules=Rules())


def with_links(model, others=False):
    """Return the model behind a detector of five classes, with links of every role to its own three."""
    detector = boxwise.Catalog(tuple(range(5)), ("tabby", "hound", "conger", "wolf", "kitten"))
    links = [(0, 0, RENAMES, 0), (4, 0, RENAMES, 0), (1, 1, LEADS, 0.1), (3, 1, PROPOSES, 0.3), (0, 1, INFORMS, -0.2)]
    links += [(2, 2, LEADS, 0), (3, 2, LEADS, -0.1)]
    terms = np.array([[0] * 7, [-0.5, 0.9, 0.2, -0.3, -1, -4, 0.01], [0.3, 1.1, 0, -0.1, -0.5, -3, 0.1]])
    table = LinkTable.of(5, terms, *([[x] for x in link] for link in links))
    links = Links(LinksHeader(detector), model.catalog, table, np.array([0, 1, 2, -1, 0]), others)
    return altered(model, links=links, keep_other_classes=others, rules=Rules())


def for_pets(name, usual_size=(128, 128)):
    """Return a pinned model under the tiny detectors' class names."""
    model, pets = pinned(name), boxwise.Catalog((0, 1, 2), ("cat", "dog", "eel"))
    return altered(model, catalog=pets, summary=replace(model.summary, usual_size=usual_size), rules=Rules())


@cache
def images():
    """Return sparse images, whole coordinates with tied scores, a crowd, an unknown size and class, and odd boxes."""
    model = pinned("learned")
    sparse, (crowd,) = (
        list(feeds_of(made_up(*counts, seed=5)[0], model.fitted)) for counts in ((12, 3, 4), (1, 3, 250))
    )
    rounded = [feed | {"boxes": feed["boxes"].round(-1), "scores": feed["scores"].round(1)} for feed in sparse[:2]]
    unknown = sparse[2] | {"size": np.zeros(2, "f4"), "classes": sparse[2]["classes"] * 40 - 40}
    odd = sparse[3] | {"boxes": sparse[3]["boxes"].copy()}
    odd["boxes"][::3, 2] = odd["boxes"][::3, 0] - np.arange(len(odd["boxes"][::3])) % 2
    few = [{key: x if key == "size" else x[:count] for key, x in crowd.items()} for count in (0, 1)]
    return [*sparse, *rounded, crowd, unknown, odd, *few]


def on_another_scale(name):
    """Scores that are no probabilities, and ids with gaps."""
    model, ids = pinned(name), np.array([90, 7, 1_000_000])
    squash = Squash(0.5, -1.0)
    scorer = replace(model.fitted.scorer, squash=squash) if name == "max-margin" else model.fitted.scorer
    model = altered(model, squash=squash, scorer=scorer, catalog=replace(model.catalog, ids=tuple(ids.tolist())))
    return model.set_rules(), [
        x | {"scores": 12 * x["scores"] - 4, "classes": ids[x["classes"]]} for x in images()[:12]
    ]


def linked(name, others):
    """Each box comes under two classes, of which some are unknown."""
    rng, feeds = np.random.default_rng(0), []
    for feed in images():
        rows = np.repeat(np.arange(len(feed["scores"])), 2)
        scores = np.float32(feed["scores"][rows] * rng.uniform(0.3, 1, len(rows)))
        feeds.append(feed | {"boxes": feed["boxes"][rows], "scores": scores, "classes": rng.integers(0, 6, len(rows))})
    return with_links(pinned(name), others), feeds


def ensemble(method, renumbered=False):
    (parts, truth), model = merged.ensemble(12), pinned("hand-made")
    found = boxwise.join_sources(parts)
    model = altered(model, sources=SourceMap.fit(found, truth))
    if renumbered:
        numberings = {
            name: dict(zip("012", np.roll((A, B, C), at).tolist(), strict=True)) for at, name in enumerate(parts)
        }
        model = altered(model, sources=replace(model.sources, numberings=numberings))
    model = with_method(model, method, weights=(1.0, 0.0, 0.5))
    return model, list(feeds_of(found, model.fitted))


def tiles(method):
    (found, truth), model = merged.tiles(12), pinned("hand-made")
    model = with_method(altered(model, sources=SourceMap.fit(found, truth)), method)
    feeds = list(feeds_of(found, model.fitted))
    feeds[1]["size"] = np.zeros(2, "f4")
    return model, feeds


def learned_merge():
    model = boxwise.Layout().fit(*merged.tiles())
    assert len(model.chosen.source_scores)
    return model, list(feeds_of(merged.tiles(12, seed=1)[0], model.fitted))


def by_method(*settings):
    return with_method(pinned("hand-made"), HandMade(*settings)), images()


# Each gives a model, and inputs for its post-processor.
CASES = {
    "learned": lambda: (pinned("learned"), images()),
    "learned, with rules": lambda: (pinned("learned").set_rules(**RULES), images()),
    "max-margin, with rules": lambda: (pinned("max-margin").set_rules(**RULES), images()),
    "max-margin, on another scale": lambda: on_another_scale("max-margin"),
    "hand-made, on another scale": lambda: on_another_scale("hand-made"),
    "hand-made, with a quota": lambda: (pinned("hand-made").set_rules(at_most={A: 1}), images()),
    "NMS": lambda: by_method("nms", 0.5),
    "NMS that drops nothing": lambda: by_method("nms", 1.0),
    "agnostic NMS and voting": lambda: by_method("agnostic", 0.4, 0.6),
    "Soft-NMS and voting": lambda: by_method("soft", 0.3, 0.7),
    "links": lambda: linked("hand-made", others=False),
    "links, and other classes": lambda: linked("learned", others=True),
    "the learned merge": learned_merge,
    "fusion": lambda: ensemble(HandMade("nms", 0.6, fuse=0.5)),
    "sources with their own ids": lambda: ensemble(HandMade("soft", 0.5), renumbered=True),
    "seams": lambda: tiles(HandMade("nms", 0.5, 0.7, seam=0.01, tiles=0.5)),
    "seams and fusion": lambda: tiles(HandMade("nms", 0.6, fuse=0.5, seam=0.0)),
}


def in_onnxruntime(path, feeds):
    session = onnxruntime.InferenceSession(path)
    return [session.run(None, feed) for feed in feeds]


def assert_agree(model, feeds, results, **options):
    expected = [called(model.fitted, feed, **options) for feed in feeds]
    agreed = agreement(zip(expected, results, strict=True))
    assert agreed.boxes > 40
    assert agreed.share >= 0.995
    for feed, (boxes, scores, _, index) in zip(feeds, results, strict=True):
        assert boxes.shape == (len(scores), 4)
        assert np.all(np.diff(scores) <= 1e-6)
        assert np.all((index >= 0) & (index < len(feed["scores"])))
    rows = [len({*kept.index} ^ {*result[3]}) for kept, result in zip(expected, results, strict=True)]
    assert sum(rows) <= 0.005 * agreed.boxes
