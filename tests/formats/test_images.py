import numpy as np
import pytest
from PIL import Image

from boxwise import BoxwiseError, BoxwiseWarning
from boxwise.adapters.finder import as_rgb
from boxwise.formats import images


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_an_image_is_opened_and_measured_upright(tmp_path, suffix):
    pixels = np.zeros((16, 48, 3), np.uint8)
    pixels[:, :24] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(file := tmp_path / f"a.{suffix}", exif=exif)
    upright = images.open_image(file)
    assert (images.image_size(file), upright.shape) == ((16, 48), (48, 16, 3))
    assert upright[:16].min() > 240 and upright[-16:].max() < 15
    with Image.open(file) as opened:
        for _ in range(2):
            np.testing.assert_array_equal(as_rgb(opened), upright)


@pytest.mark.parametrize(
    ("mode", "colour"),
    [
        ("L", 128),
        ("LA", (128, 9)),
        ("RGBA", (128, 128, 128, 0)),
        ("CMYK", (0, 0, 0, 127)),
        ("I;16", 128 << 8),
        ("F", 0.502),
    ],
)
def test_every_mode_becomes_8_bit_rgb(tmp_path, mode, colour):
    Image.new(mode, (3, 2), colour).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(images.open_image(tmp_path / "a.tif"), np.full((2, 3, 3), 128, np.uint8), strict=True)


RAMP = np.arange(256).reshape(8, 32)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [np.uint16(RAMP * 257), np.float32(RAMP), np.float32((RAMP + 0.5) / 255).clip(0, 1)])
def test_a_deep_image_that_fills_its_range_is_not_stretched(tmp_path, values):
    Image.fromarray(values[2:]).save(tmp_path / "a.tif")
    for given in (tmp_path / "a.tif", Image.fromarray(values[2:])):
        np.testing.assert_array_equal(as_rgb(given)[..., 0], RAMP[2:])


@pytest.mark.parametrize(
    ("values", "dead"),
    [
        (np.uint16(RAMP + 1), 0),
        (np.uint16(7000 + 4 * RAMP), 0),
        (np.uint16(29000 + 8 * RAMP), 65535),
        (np.int32(1000 * RAMP + 1), 0),
        (np.float32(280 + RAMP / 10), np.nan),
        (np.float32(RAMP / 3 - 20.1), np.inf),
    ],
)
def test_raw_thermal_values_are_stretched_with_a_warning(tmp_path, values, dead):
    values = np.vstack([values, np.full_like(values[:1], dead)])
    Image.fromarray(values).save(tmp_path / "a.tif")
    for given in (tmp_path / "a.tif", Image.fromarray(values)):
        with pytest.warns(BoxwiseWarning, match="raw thermal"):
            assert as_rgb(given)[:-1, :, 0] == pytest.approx(RAMP, abs=1)


def test_listing_skips_hidden_files_and_other_kinds(tmp_path):
    for name in ("b.JPG", "sub/a.png", "._b.JPG", "Thumbs.db", ".cache/c.jpg", "__MACOSX/d.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert images.list_images(tmp_path) == [tmp_path / "b.JPG", tmp_path / "sub/a.png"]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"P5 13300 13300 255 ", "175,000,000 pixels"),
        (b"P5 99999 99999 255 ", "175,000,000 pixels"),
        (b"P5 9 9 255 x", "damaged"),
        (b"", "not an image"),
    ],
)
def test_a_huge_or_damaged_image_is_refused(tmp_path, content, message):
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(BoxwiseError, match=message):
        images.open_image(tmp_path / "a.png")
