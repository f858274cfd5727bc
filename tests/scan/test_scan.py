from dataclasses import replace

import numpy as np
import pytest

import boxwise
from boxwise.demo.scenes import draw_scenes
from boxwise.runtime.hand_made import HandMade
from boxwise.scan import hog as hog_module
from boxwise.scan.hog import CELL, ORIENTATIONS, hog
from boxwise.scan.templates import train_templates
from boxwise.scan.windows import Scanner


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width), np.uint8)


def test_hog_equals_its_definition():
    pixels = noise(18, 23)
    down, across = 2 * np.array(np.gradient(pixels.astype(float)))
    down[[0, -1]], across[:, [0, -1]] = 0, 0
    turns = np.arctan2(down, across)[:16, :20, None] / (2 * np.pi) * ORIENTATIONS - np.arange(ORIENTATIONS)
    turns = abs((turns + ORIENTATIONS / 2) % ORIENTATIONS - ORIENTATIONS / 2)
    votes = np.hypot(down, across)[:16, :20, None] * (1 - turns).clip(0)

    def nearness(cells):
        return (1 - abs((np.arange(cells * CELL) + 0.5) / CELL - (np.arange(-1, cells + 1)[:, None] + 0.5))).clip(0)

    cells, found = np.einsum("ry,cx,yxo->rco", nearness(4), nearness(5), votes), hog(pixels)
    assert found.shape == (4, 5, ORIENTATIONS)
    for row, column in np.ndindex(4, 5):
        norm = np.sqrt((cells[row : row + 3, column : column + 3] ** 2).sum() + hog_module._NOISE_ENERGY)
        assert found[row, column] == pytest.approx((cells[row + 1, column + 1] / norm).clip(max=0.3), abs=1e-5)


def test_a_window_has_the_features_of_the_cells_under_its_box():
    pixels = noise(40, 48)
    boxes, features = Scanner(rows=3, columns=2, scales=(1,)).windows(pixels)
    assert len(boxes) == 8 * 11
    for (x1, y1, x2, y2), window in zip(boxes.astype(int) // CELL, features, strict=True):
        assert np.array_equal(window, hog(pixels)[y1:y2, x1:x2].ravel())


def test_larger_scales_give_larger_boxes_inside_the_image():
    boxes, _ = Scanner(scales=(2,)).windows(noise(96, 80))
    assert boxes[0].tolist() == [0, 0, 40, 48]
    assert boxes[-1].tolist() == [40, 48, 80, 96]


def test_an_image_smaller_than_the_window_has_no_windows():
    assert len(Scanner().windows(noise(10, 100))[0]) == 0


def test_trained_templates_find_fresh_digits():
    seen, fresh = draw_scenes(30), draw_scenes(20, seed=1)
    found = train_templates(seen.pixels, seen.truth).detect(fresh.pixels, fresh.truth.images, per_image=40)
    assert boxwise.evaluate(HandMade("nms", 0.3).apply(found), fresh.truth).ap50 > 0.6


def test_a_class_without_examples_is_refused():
    scenes = draw_scenes(3)
    truth = replace(scenes.truth, labels=scenes.truth.labels * 0, classes=boxwise.Catalog(names=("digit", "cat")))
    with pytest.raises(boxwise.BoxwiseError, match="class cat"):
        train_templates(scenes.pixels, truth)
