"""`track` of an Ultralytics model that has a boxwise model attached: the video stage, in place of a tracker."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from boxwise.adapters.choosing import Chooser
from boxwise.adapters.raw import RawBoxes
from boxwise.runtime.video.live import Video

# An id is retired once it has not been shown for so many frames. A track can live on under the threshold.
_FRAMES_TO_RETIRE = 300


class OwnTrack:
    """Stands in for `yolo.track`. A call that names a `tracker` gets that one of Ultralytics'."""

    def __init__(self, yolo: Any, choose: Chooser) -> None:
        self.yolo, self.choose = yolo, choose

    def __call__(self, source: Any = None, stream: bool = False, persist: bool = False, **options: Any) -> Any:
        yolo, is_own = self.yolo, options.get("tracker") is None
        # Ultralytics' trackers leave hooks on their predictor, and would take ours for their own.
        if hasattr(yolo.predictor, "trackers") and is_own != bool(cameras_of(yolo.predictor)):
            yolo.predictor = None
        if is_own or not hasattr(yolo.predictor, "trackers"):
            remove_trackers(yolo.callbacks)
        if not is_own:
            return type(yolo).track(yolo, source, stream, persist, **options)
        yolo.callbacks["on_predict_start"].append(_AddCameras(self.choose, persist))
        # Without `conf`, it is that of `predict`: `track` has a lower one only to feed its trackers weak boxes.
        options = {
            name: value for name, value in options.items() if value is not None or name not in ("tracker", "conf")
        }
        return yolo.predict(source, stream, **options | {"mode": "track"})


def remove_trackers(callbacks: dict[str, list[Any]]) -> None:
    def is_tracker(callback: Any) -> bool:
        module = getattr(getattr(callback, "func", None), "__module__", None)
        return isinstance(callback, _AddCameras) or module == "ultralytics.trackers.track"

    for event in ("on_predict_start", "on_predict_postprocess_end"):
        callbacks[event] = [callback for callback in callbacks[event] if not is_tracker(callback)]


def cameras_of(predictor: Any) -> list["CameraTracker"]:
    return [tracker for tracker in getattr(predictor, "trackers", ()) if isinstance(tracker, CameraTracker)]


class _AddCameras:
    """The callback that gives a predictor a tracker for each live stream, or one for all its files."""

    def __init__(self, choose: Chooser, persist: bool) -> None:
        self.choose, self.persist = choose, persist

    def __call__(self, predictor: Any) -> None:
        if predictor.args.mode != "track":
            return
        cameras = cameras_of(predictor) if self.persist else []
        needed = predictor.dataset.bs if predictor.dataset.mode == "stream" else 1
        carry = predictor.args.task == "detect"
        predictor.trackers = cameras + [CameraTracker(self.choose, carry) for _ in range(needed - len(cameras))]
        for camera in predictor.trackers:
            camera.start(predictor.args.conf, self.persist)


class CameraTracker:
    """One stream's tracks. It has what Ultralytics' solutions and users ask of `predictor.trackers[0]`.

    Attributes:
        removed_stracks_frame: the tracks that the last frame retired, for the solutions to forget.
    """

    def __init__(self, choose: Chooser, carry: bool) -> None:
        # What was learned about the model's scores does not hold for those of the NMS that stands in for it.
        fitted = replace(choose.fitted, of_video=None) if choose.uses_nms else choose.fitted
        self._choose, self._video = choose, Video(fitted, carry=carry)
        self._conf, self._persist, self._path = -1.0, False, ""
        self.reset()

    def reset(self) -> None:
        self._video.reset()
        self._frame, self._older, self._newer = 0, set[int](), set[int]()
        self.removed_stracks_frame: list[Any] = []

    def start(self, conf: float, persist: bool) -> None:
        if conf != self._conf:
            self._video.keep(min_score=conf)
        self._conf, self._persist = conf, persist

    def __call__(self, raw: RawBoxes, path: str) -> RawBoxes:
        """Return the boxes that have a track. A carried one has the row −1."""
        if path != self._path and not self._persist:
            self.reset()
        # The stage counts time in its usual step, so `vid_stride` need not show in the numbers.
        self._path, self._frame = path, self._frame + 1
        kept = self._choose.follow(self._video, raw, self._frame)
        assert kept is not None
        self._retire(kept.track)
        rows = np.append(raw.rows, -1)[kept.index]
        tracked = RawBoxes(kept.boxes, kept.scores, kept.classes, rows, raw.size, tracks=kept.track)
        return tracked.take(np.flatnonzero(kept.track >= 0))

    def _retire(self, shown: np.ndarray) -> None:
        self._newer.update(shown.tolist())
        self.removed_stracks_frame = []
        if self._frame % _FRAMES_TO_RETIRE == 0:
            self.removed_stracks_frame = [SimpleNamespace(track_id=track) for track in self._older - self._newer]
            self._older, self._newer = self._newer, set()
