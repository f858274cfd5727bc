"""Video files, through PyAV: finding them, decoding them, and writing one."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from boxwise._support.errors import BoxwiseError, import_extra, warn
from boxwise._support.threads import thread_count
from boxwise.data.timeline import VIDEO_SUFFIXES
from boxwise.formats.images import files_under
from boxwise.formats.recognise import find_yaml
from boxwise.pairing.names import IMAGE_SUFFIXES

WRITTEN_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".avi")
# FFmpeg picks a reader by content, and those for playlists open other files and addresses.
_ONE_LOCAL_FILE = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,flv,ogg,mxf,h264,hevc,m4v,mjpeg,jpeg_pipe,dhav",
}
# The lengths that intact files state are off by a few frames.
_SECONDS_OF_SLACK = 0.5
_USUAL_RATE = 25
# PyAV's wheels have H.264. Every build of FFmpeg has MPEG-4.
_ENCODERS = {"libx264": {"preset": "veryfast"}, "mpeg4": {"qmax": "5"}}

# Gives an image as upright (height, width, 3) uint8 RGB, in any thread.
Load = Callable[[], np.ndarray]


def video_files(path: Any) -> list[Path]:
    """Return the one video that a path names, or those in a folder that has no images. Anything else has none."""
    if not isinstance(path, str | os.PathLike):
        return []
    if not os.path.isdir(path):
        return [Path(path)] if os.fspath(path).lower().endswith(VIDEO_SUFFIXES) else []
    names = files_under(path, VIDEO_SUFFIXES + IMAGE_SUFFIXES)
    # A data.yaml may lead to images elsewhere.
    if not all(name.lower().endswith(VIDEO_SUFFIXES) for name in names) or (names and find_yaml(Path(path))):
        return []
    return [Path(path, name) for name in names]


@dataclass(frozen=True)
class Clip:
    """A video file. Its frames count from 1 as they are decoded, and have their stored pixels, as in CVAT.

    Attributes:
        length: how many frames it has, unless some cannot be decoded.
        pixel_aspect: the width over the height of a pixel of the upright frame.
        cut_short: it holds less than its header says.
    """

    path: Path
    length: int
    pixel_count: int
    rate: Fraction
    pixel_aspect: Fraction
    cut_short: bool

    @classmethod
    def at(cls, path: Path) -> Self:
        with _opened(path) as stream:
            first = next((frame for frame in _decoded(stream) if frame), None)
        if first is None:
            raise BoxwiseError(f"No frame of {path} can be decoded. Replace or remove it.")
        with _opened(path) as stream:
            # Headers often lack the count, or have it wrong. Counting packets needs no decoding.
            length, end = 0, 0
            for packet in _packets(stream):
                length += packet.size > 0
                end = max(end, (packet.pts or packet.dts or 0) + (packet.duration or 0))
            cut_short = end > 0 and end * stream.time_base < _stated_end(stream) - _SECONDS_OF_SLACK
            rate = _fraction(stream.average_rate or stream.guessed_rate or _USUAL_RATE)
            aspect = _fraction(stream.sample_aspect_ratio or 1) ** (-1 if _quarter_turns(first) % 2 else 1)
        return cls(path, length, first.width * first.height, rate, aspect, cut_short)

    def frames(self, numbers: Iterable[int], quiet: bool = False) -> Iterator[Load]:
        """Yield the frames of these rising numbers, until the file ends. Warn once of any damage on the way."""
        wanted, count, damage = iter(numbers), 0, list[int]()
        if (due := next(wanted, None)) is None:
            return
        with _opened(self.path) as stream:
            for frame in _decoded(stream):
                if frame is None or frame.is_corrupt:
                    damage[1:] = [count + 1]
                count += frame is not None
                if frame is not None and count == due:
                    yield partial(_upright, frame)
                    if (due := next(wanted, None)) is None:
                        break
            # The decoder holds a few frames back, and gives them after the damage.
            damaged_to_the_end = bool(damage) and damage[-1] + stream.codec_context.reorder_depth >= count
        if quiet:
            return
        if (due is not None or count == self.length) and (self.cut_short or damaged_to_the_end):
            warn(f"{self.path} is damaged or cut short, and ends at frame {count:,}. The frames up to there are kept.")
        elif damage:
            warn(f"{self.path} is damaged near frame {damage[0]:,}. Frames that are lost there are not counted.")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Yield the first video stream."""
    av = import_extra("av", "video")
    if not path.is_file():
        raise BoxwiseError(f"{path} is not a file. Give the path of a video on this computer.")
    # Before version 19, a title that is not UTF-8 is an error.
    lenient = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
    try:
        container = av.open(f"file:{path.absolute()}", container_options=_ONE_LOCAL_FILE, **lenient)
    except av.FFmpegError as error:
        if isinstance(error, PermissionError):
            raise BoxwiseError(f"Cannot open the video {path}: {error.strerror}. Check the path.") from error
        raise BoxwiseError(
            f"{path} is not a video, or is damaged, as an MP4 is whose recording did not finish. Replace or remove it."
        ) from error
    with container:
        cover = av.stream.Disposition.attached_pic
        stream = next((stream for stream in container.streams.video if not stream.disposition & cover), None)
        if stream is None or stream.codec_context is None:
            raise BoxwiseError(f"{path} has no video stream that can be decoded. Replace or remove it.")
        # Decoding frames side by side would hide errors, and take cores from the detector.
        stream.codec_context.thread_count = 1
        yield stream


def _packets(stream: Any) -> Iterator[Any]:
    """A file ends where it cannot be read further."""
    with suppress(import_extra("av", "video").FFmpegError):
        yield from stream.container.demux(stream)


def _decoded(stream: Any) -> Iterator[Any]:
    """Yield the frames in presentation order, and None wherever data is lost. A glitch does not end a recording."""
    failure = import_extra("av", "video").FFmpegError
    # None drains the decoder.
    for packet in chain((packet for packet in _packets(stream) if packet.size), [None]):
        if packet is not None and packet.is_corrupt:
            yield None
        try:
            yield from stream.decode(packet)
        except failure:
            yield None


def _stated_end(stream: Any) -> float:
    """Return the second at which the header says that the pictures end, or 0. The sound may go on for longer."""
    # FFmpeg shortens an AVI's duration to what is left of the file, and gives ASF's streams that of the longest.
    if ticks := {"avi": stream.frames, "asf": 0}.get(stream.container.format.name, stream.duration):
        return float((ticks + (stream.start_time or 0)) * stream.time_base)
    with suppress(ValueError):
        hours, minutes, seconds = map(float, stream.metadata.get("DURATION", "").split(":"))
        return 3600 * hours + 60 * minutes + seconds
    return (stream.container.duration or 0) / 1e6 if len(stream.container.streams) == 1 else 0


def _fraction(ratio: Any) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


def _quarter_turns(frame: Any) -> int:
    return round(frame.rotation / 90)


def _upright(frame: Any) -> np.ndarray:
    return np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24", threads=1), _quarter_turns(frame)))


def write_clip(path: Path, images: Iterable[np.ndarray], like: Clip) -> None:
    """Write RGB images as a video that plays as `like` does. All take the size of the first."""
    av = import_extra("av", "video")
    codec = next(name for name in _ENCODERS if name in av.codecs_available)
    # MPEG-4 has 16 bits for its clock.
    rate = 1 / (1 / like.rate).limit_denominator(65_535)
    try:
        with av.open(f"file:{path.absolute()}", "w") as container:
            stream = container.add_stream(codec, rate, options=dict(_ENCODERS[codec]))
            encoder = stream.codec_context
            for at, pixels in enumerate(images):
                if not at:
                    # Players want 4:2:0 colour, which needs even sides.
                    encoder.height, encoder.width = (side + side % 2 for side in pixels.shape[:2])
                    encoder.pix_fmt, encoder.colorspace = "yuv420p", av.video.reformatter.Colorspace.ITU709
                    encoder.sample_aspect_ratio, encoder.thread_count = like.pixel_aspect, thread_count()
                frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
                    encoder.width, encoder.height, "yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
                )
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise OSError(error.errno, error.strerror) from error
