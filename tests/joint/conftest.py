from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from boxwise import Catalog, Detections, JointDetector, Truth, write_detections, write_truth

CLASSES = ("host", "guest", "loner")
WIDTH, HEIGHT = 96, 72
SMALL = {"words": 48, "side": 96}


def planted(folder, count, seed):
    """Draw scenes in which a guest cannot be seen, but is there exactly when a host is.

    Hosts and loners are striped squares. Stray stripes outside every candidate keep the whole image from telling.
    """
    rng = np.random.default_rng(seed)
    folder.mkdir()
    stripes = 255 * (np.arange(24) // 3 % 2) * np.ones((24, 1))
    corners = [(x, y) for x in (2, 36, 70) for y in (4, 44)]
    boxes, held = np.zeros((count, 3, 4)), rng.random((count, 3)) < 0.5
    held[:, 1] = held[:, 0]
    for image in range(count):
        pixels = rng.normal(128, 12, (HEIGHT, WIDTH))
        spots = rng.permutation(corners)
        boxes[image] = np.hstack([spots[:3], spots[:3] + 24])
        for (x, y), shown, pattern in ((spots[0], held[image, 0], stripes), (spots[2], held[image, 2], stripes.T)):
            if shown:
                pixels[y : y + 24, x : x + 24] = pattern
        if not held[image, 0]:
            x, y = spots[3]
            pixels[y : y + 24, x : x + 24] = stripes
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{image:03}.png")
    shared = {"images": Catalog(names=[f"{at:03}.png" for at in range(count)]), "classes": Catalog(names=CLASSES)}
    images, labels = np.nonzero(held)
    truth = Truth.from_rows(images, boxes=boxes[held], labels=labels, **shared)
    images, labels = np.divmod(np.arange(3 * count), 3)
    found = Detections.from_rows(
        images, boxes=boxes.reshape(-1, 4), labels=labels, scores=rng.random(3 * count), **shared
    )
    paths = {"truth_path": folder.with_suffix(".json"), "found_path": folder.with_suffix(".csv")}
    write_truth(truth, paths["truth_path"])
    write_detections(found, paths["found_path"])
    return SimpleNamespace(folder=folder, truth=truth, found=found, **paths)


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    return planted(tmp_path_factory.mktemp("joint") / "fit", 90, seed=0)


@pytest.fixture(scope="session")
def new_scenes(tmp_path_factory):
    return planted(tmp_path_factory.mktemp("joint") / "new", 40, seed=1)


@pytest.fixture(scope="session")
def fit(scenes):
    def fitted(*weights, truth=scenes.truth, found=scenes.found, folder=scenes.folder, given=(), **settings):
        return JointDetector(*weights, **SMALL | settings).fit(
            folder, truth, found, cache=scenes.folder.parent / "words", **dict(given)
        )

    return fitted


@pytest.fixture(scope="session")
def model(fit):
    # Without rivals, only the kernel weights can carry the dependency.
    return fit(rivals=False)
