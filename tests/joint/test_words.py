import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from boxwise import BoxwiseError, BoxwiseWarning
from boxwise.data.groups import Groups
from boxwise.grouping import with_copies
from boxwise.joint import words
from boxwise.joint.codebook import Codebook
from boxwise.joint.sift import describe, keypoint_places
from boxwise.joint.words import Bag, WordReader, count_words


def texture(height, width, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 5 + 1, width // 5 + 1, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def test_descriptors_agree_with_opencvs_sift():
    pixels = texture(128, 128)
    places = (keypoint_places(128, 128, 128)[:225] / 2).tolist()
    # OpenCV's cells are 1.5 times a keypoint's size, and its angles run the other way.
    keypoints = [cv2.KeyPoint(x, y, 4 / 1.5, 0) for x, y in places]
    theirs = cv2.SIFT_create(sigma=0.6).compute(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), keypoints)[1]
    theirs = np.sqrt(theirs / theirs.sum(axis=1, keepdims=True)).reshape(-1, 16, 8)[..., -np.arange(8)].reshape(-1, 128)
    likeness = describe(pixels, 128)[:225, :128] @ theirs.T
    assert np.array_equal(likeness.argmax(axis=1), np.arange(225)) and likeness.diagonal().mean() > 0.95


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (700, 3), (37, 53)])
def test_any_shape_has_a_place_for_each_descriptor(shape):
    descriptors = describe(texture(*shape), 100)
    assert len(descriptors) == len(keypoint_places(shape[1], shape[0], 100)) > 0
    assert np.isfinite(descriptors).all()


def test_a_word_is_the_nearest_centre():
    descriptors = describe(texture(90, 120), 200)
    codebook = Codebook.learn(descriptors, 20, seed=0)
    distances = np.linalg.norm((descriptors @ codebook.axes)[:, None] - codebook.centres, axis=2)
    chosen = np.take_along_axis(distances, codebook.words_of(descriptors)[:, None].astype(int), 1)
    np.testing.assert_allclose(chosen[:, 0], distances.min(axis=1), atol=1e-4)


def test_a_region_counts_the_words_inside_it():
    bag = Bag((10, 10), np.uint16([0, 1, 1, 2]), np.uint8([[10, 10], [100, 100], [120, 30], [255, 255]]))
    boxes = np.array([[0, 0, 1, 1], [0.2, 0, 0.5, 0.5], [0, 0, 0, 0], [0.5, 0.5, 0.2, 0], [-3, -3, 0.1, 9]])
    assert count_words([bag] * 5, boxes, 3).tolist() == [[1, 2, 1], [0, 2, 0], [0, 0, 0], [0, 0, 0], [1, 0, 0]]


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"{at}.bmp" for at in range(3)]
    for at, path in enumerate(paths):
        Image.fromarray(texture(40, 60, at)).save(path)
    return paths


@pytest.fixture
def described(monkeypatch):
    calls = []
    monkeypatch.setattr(words, "describe", lambda *arguments: calls.append(1) or describe(*arguments))
    return calls


def read(files, cache, codebook=None):
    reader = WordReader(files, 64, cache)
    codebook = codebook or reader.learn_codebook(16, 0)
    return codebook, [bag.words.tolist() for bag in reader.bags(codebook, range(len(files)))]


def test_the_cache_spares_all_work_but_that_for_changed_images(files, described):
    codebook, first = read(files, True)
    described.clear()
    assert read(files, True)[1] == first and not described
    # The same name, size and date.
    Image.fromarray(texture(40, 60, 9)).save(files[0].with_name("new.bmp"))
    shutil.copystat(files[0], files[0].with_name("new.bmp"))
    files[0].with_name("new.bmp").replace(files[0])
    second = read(files, True, codebook)[1]
    assert len(described) == 1 and second[0] != first[0] and second == read(files, False, codebook)[1]


def test_a_damaged_or_unwritable_cache_changes_nothing(files, tmp_path):
    expected = read(files, tmp_path / "words")[1]
    for entry in filter(lambda path: path.is_file(), (tmp_path / "words").rglob("*")):
        entry.write_bytes(entry.read_bytes()[:-3] + b"bad")
    assert read(files, tmp_path / "words")[1] == expected
    with pytest.warns(BoxwiseWarning, match="Cannot write to the cache"):
        assert read(files, files[0] / "words")[1] == expected


def test_a_truncated_image_is_named_before_any_descriptor_is_made(files, described):
    files[2].write_bytes(files[2].read_bytes()[:500])
    with pytest.raises(BoxwiseError, match=r"2\.bmp"):
        read(files, True)
    assert not described


def test_an_image_gives_the_same_words_however_it_is_stored(tmp_path):
    grey = Image.fromarray(texture(40, 60)[..., 0])
    turned = Image.Exif()
    turned[0x0112] = 6
    grey.convert("RGB").save(tmp_path / "rgb.png")
    grey.save(tmp_path / "grey.png")
    grey.convert("RGB").convert("CMYK").save(tmp_path / "cmyk.tif")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    grey.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=turned)
    bags = read(sorted(tmp_path.glob("*.*")), False)[1]
    assert len(bags) == 5 and all(bag == bags[0] for bag in bags) and len(set(bags[0])) > 8


def test_copies_of_an_image_share_a_fold(files):
    folds = with_copies(Groups.singles(2 * len(files)), WordReader(files * 2, 64, False).digests).folds(0, 3).tolist()
    assert folds[:3] == folds[3:] and sorted(folds[:3]) == [0, 1, 2]
