"""Which input the check for another detector refuses: none of a model's own detector's, and all that would do harm.

python -m benchmarks.alarms DATA_FOLDER [--set NAME]... [--table NAME]... [--models FOLDER]
"""

import warnings

import numpy as np

import boxwise
from benchmarks.accuracy import by_method, variants
from benchmarks.sets import COPIES, VOC, Experiment, print_tables
from boxwise.runtime.applying import stand_in
from boxwise.runtime.checks import UnlikeInput

FEW_IMAGES = (20, 50, 100)


def is_refused(model, found):
    try:
        stand_in(model.fitted, found)
    except UnlikeInput:
        return True
    return False


def calls_object(model, found):
    """Say whether calls on the first images, one by one, end in a warning or an error."""
    model.set_rules()  # Starts the watch over calls anew.
    keys = np.array(found.classes.keys)[found.labels]
    try:
        with warnings.catch_warnings(action="error", category=boxwise.BoxwiseWarning):
            for image in np.flatnonzero(found.counts)[:40]:
                rows = found.rows_of(image)
                model(found.boxes[rows], found.scores[rows], keys[rows], found.sizes[image].tolist())
    except (UnlikeInput, boxwise.BoxwiseWarning):
        return True
    return False


def subsets(found, truth):
    """Yield parts of paired detections: by class, by the size of the objects, and by scene."""
    for label in np.unique(truth.labels):
        yield found.take_images(np.unique(truth.image_index[truth.labels == label]))
    for label in np.unique(found.labels):
        yield found.take(found.labels == label)
    sides, labelled = np.sqrt(truth.areas), np.flatnonzero(truth.counts)
    by_size = labelled[np.argsort([np.median(sides[truth.rows_of(image)]) for image in labelled])]
    for count in (20, 40, 100, 300):
        yield from (found.take_images(np.sort(images)) for images in (by_size[:count], by_size[-count:]))
    scenes = np.array([str(key).rpartition("/")[0] for key in truth.images.keys])
    for scene in np.unique(scenes):
        yield found.take_images(np.flatnonzero(scenes == scene))


def own_detector(run):
    if run.name in COPIES:
        return
    order = np.random.default_rng(0).permutation(len(run.fit[1].images))
    samples = ([part.take_images(np.sort(order[:count])) for part in run.fit] for count in FEW_IMAGES)
    models = [*(boxwise.Layout().fit(*sample) for sample in samples), run.model]
    alarms = np.array(
        [
            [(is_refused(model, part), calls_object(model, part)) for model in models]
            for parts in (variants(run).values(), subsets(*run.test))
            for part in parts
        ]
    )
    yield len(alarms), *(f"{refused} / {warned}" for refused, warned in alarms.sum(axis=0))


def other_detector(run):
    for other in (Experiment(run.data, name, run.models) for name in VOC if run.name in VOC and name != run.name):
        found = other.test[0]
        nms = other.score(by_method(other.model, other.model.summary.tuned_nms, found))[0]
        try:
            forced = f"{other.score(run.model.apply(found, max_boxes=100, if_unlike='model'))[0] - nms:+.2f}"
        except boxwise.BoxwiseError:
            yield f"`{other.name}`", "refused", "stops", "stop"
        else:
            applying = "stops" if is_refused(run.model, found) else "runs"
            yield f"`{other.name}`", forced, applying, "warn" if calls_object(run.model, found) else "run"


TABLES = {
    "own-detector": (own_detector, "Subsets | Refused / warned of, fitted on 20 images | On 50 | On 100 | On all"),
    "other-detector": (other_detector, "On the boxes of | AP over their tuned NMS, if forced | `apply` | Calls"),
}

if __name__ == "__main__":
    print_tables(__doc__, TABLES)
