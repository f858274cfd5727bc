"""Tiny videos of a red rectangle that moves right by four pixels in each frame."""

import av
import numpy as np
from tiny_onnx import picture


def box_at(frame):
    """Frames count from 1."""
    return 4 + 4 * (frame % 20), 16, 36 + 4 * (frame % 20), 48


def write_video(path, frames=12, codec="libx264", size=(128, 64), turns=0, aspect=1, rate=10, **options):
    """With `turns`, the pixels are stored so that as many quarter turns to the left bring them upright."""
    rng = np.random.default_rng(0)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate, options={"crf": "8"} if codec == "libx264" else {})
        encoder = stream.codec_context
        encoder.width, encoder.height = size[::-1] if turns % 2 else size
        encoder.pix_fmt, encoder.gop_size = "yuv444p" if codec == "libx264" else "yuv420p", 10
        encoder.sample_aspect_ratio = aspect
        if turns:
            stream.set_display_rotation(90 * turns)
        for frame in range(1, frames + 1):
            pixels = np.array(picture(size, box_at(frame)))
            # Noise gives all frames a like share of the file.
            pixels[..., 2] = rng.integers(0, 60, pixels.shape[:2])
            stored = np.ascontiguousarray(np.rot90(pixels, -turns))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(stored, "rgb24")))
        container.mux(stream.encode())
    return path


def read_video(path):
    with av.open(str(path)) as container:
        return np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)], int)
