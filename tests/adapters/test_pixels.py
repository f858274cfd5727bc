import cv2
import numpy as np
import pytest

from boxwise.adapters.onnx.pixels import Preparation


@pytest.mark.parametrize("shape", [(375, 500), (333, 500), (1080, 1920), (640, 1280), (37, 53), (700, 641)])
def test_images_are_scaled_to_the_very_pixels_that_opencv_gives(shape):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    height, width = (round(side * 640 / max(shape)) for side in shape)
    top, left = (640 - height) // 2, (640 - width) // 2
    ours = Preparation((640, 640))(image)[0].transpose(1, 2, 0)[top : top + height, left : left + width]
    np.testing.assert_array_equal(np.rint(255 * ours), cv2.resize(image, (width, height)))
