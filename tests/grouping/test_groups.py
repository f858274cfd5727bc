import json
from dataclasses import replace

import numpy as np
import pytest
from synthetic import copies, made_up, named, video

import boxwise
from boxwise import BoxwiseError
from boxwise.data.groups import Groups
from boxwise.grouping import find_groups
from boxwise.grouping.fitted import fitted_images, share_fitted_on
from boxwise.grouping.sketch import Sketch, gaps
from boxwise.metrics.ranking import Ranking, gain_interval


def same_partition(ours, theirs):
    return len(set(zip(ours, theirs, strict=True))) == len(set(ours)) == len(set(theirs))


@pytest.mark.parametrize(
    "name", ["{at:05}.jpg", "batch{few}/{at}.jpg", "part{many}_{at}.jpg", "IMG_2024_{few}_{at}.jpg", "train/{at}.jpg"]
)
def test_unrelated_images_stand_alone_whatever_their_names(name):
    names = [name.format(at=at, few=at % 3, many=at % 40) for at in range(300)]
    groups = find_groups(*named(*made_up(300), names))
    assert len(groups) == 300 and groups.weights.min() == 1 and not groups.same_scenes


@pytest.mark.parametrize("name", ["{kind}_{at}.jpg", "{kind}/{at}.jpg", "{at}.jpg"])
def test_names_that_tell_the_class_make_no_groups(name):
    kinds = np.arange(240) // 80
    scaled = []
    for part in made_up(240):
        of_box = kinds[part.image_index]
        scaled.append(replace(part, labels=of_box, boxes=part.boxes / (1 + 2 * of_box[:, None])))
    names = [name.format(kind="abc"[kind], at=at) for at, kind in enumerate(kinds)]
    assert len(find_groups(*named(*scaled, names))) > 230


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize(("images", "times"), [(20, 15), (100, 3)])
def test_copies_are_found_under_random_names_and_count_once(images, times, mirrored):
    found, truth, originals = copies(*made_up(images, objects=5), times, mirrored)
    groups = find_groups(found, truth)
    assert same_partition(groups.of_image, originals)
    assert groups.weights.sum() == pytest.approx(images, rel=0.1)


def test_roboflows_copies_are_known_by_name_however_they_were_changed():
    names = [f"photo{at // 3}_jpg.rf.{at:032x}.jpg" for at in range(90)]
    groups = find_groups(*named(*made_up(90), names))
    assert same_partition(groups.of_image, np.arange(90) // 3) and groups.weights.sum() == pytest.approx(30)


def test_tiles_are_grouped_by_their_photograph():
    photos = np.arange(240) // 6
    zoom = np.random.default_rng(0).uniform(0.3, 1, 40)[photos]
    parts = (replace(part, boxes=part.boxes * zoom[part.image_index, None]) for part in made_up(240))
    groups = find_groups(*named(*parts, [f"DSC_{photo}_{at % 3}_{at % 2}.jpg" for at, photo in enumerate(photos)]))
    assert same_partition(groups.of_image, photos) and groups.weights.mean() > 0.95


@pytest.mark.parametrize("name", ["clip{clip}/img1/{frame:06}.jpg", "clip{clip}_{frame}.png", None])
def test_videos_are_held_out_whole(name):
    found, truth, clips = video(clips=5, frames=40)
    names = name and [name.format(clip=clip, frame=at % 40) for at, clip in enumerate(clips)]
    groups = find_groups(*named(found, truth, names))
    assert same_partition(groups.of_image, clips) and not groups.same_scenes
    assert len(set(zip(clips, groups.folds(0), strict=True))) == 5 and set(groups.folds(0)) == {0, 1, 2, 3}


def test_one_video_is_cut_into_stretches_of_time():
    groups = find_groups(*video(clips=1, frames=120)[:2])
    assert not groups.are_few and "these scenes only" in str(groups)
    assert groups.folds(0).tolist() == (np.arange(120) // 30).tolist()


def test_videos_that_are_numbered_as_one_are_not_cut():
    found, truth, clips = video(clips=3, frames=40)
    groups = find_groups(*named(found, truth, [f"{at}.jpg" for at in range(120)]))
    assert same_partition(groups.of_image, clips) and groups.are_few


def test_for_the_same_scenes_each_fold_has_a_stretch_of_every_video():
    found, truth, clips = video(clips=3, frames=48)
    groups = find_groups(found, truth, same_scenes=True)
    assert groups.folds(0).tolist() == (np.arange(144) % 48 // 12).tolist() and len(set(clips)) == 3


def test_copies_stay_together_even_for_the_same_scenes():
    found, truth, originals = copies(*made_up(30, objects=5), 5)
    assert len(set(zip(originals, find_groups(found, truth, same_scenes=True).folds(0), strict=True))) == 30


def test_groups_can_be_given_or_turned_off():
    found, truth = named(*made_up(40), [f"site{at % 4}-{at}.jpg" for at in range(40)])
    found = replace(found, extras={"site": found.image_index % 4})
    for given in ("site", r"^site\d", r"(\d)-", {name: name[4] for name in truth.images.names}):
        assert same_partition(find_groups(found, truth, given).of_image, np.arange(40) % 4)
    assert len(find_groups(*video(clips=2, frames=20)[:2], "off")) == 40


def test_a_field_of_a_coco_files_images_serves_as_a_column(tmp_path):
    found, truth = made_up(20)
    boxwise.write_truth(truth, path := tmp_path / "truth.json")
    content = json.loads(path.read_text())
    content["images"] = [image | {"video_id": at // 5} for at, image in enumerate(content["images"])]
    path.write_text(json.dumps(content))
    assert same_partition(find_groups(*boxwise.read_pair(found, path), "video_id").of_image, np.arange(20) // 5)


@pytest.mark.parametrize(
    ("given", "cause"), [("camera", "fits none"), ("(", "no regular expression"), ("row", "has both"), (3, "is a int")]
)
def test_groups_that_cannot_be_meant_are_refused(given, cause):
    found, truth = made_up(10)
    with pytest.raises(BoxwiseError, match=cause):
        find_groups(replace(found, extras={"row": np.arange(len(found))}), truth, given)


def test_gaps_agree_with_the_obvious_loop():
    sketch = Sketch.of(made_up(20)[1])
    ours, theirs = sketch.take(np.arange(10)), sketch.take(np.arange(10, 20))
    for (image, slot), gap in zip(np.argwhere(ours.used), gaps(ours, theirs)[ours.used], strict=True):
        box = ours.boxes[image, slot]
        sides = np.tile(box[2:] - box[:2] + 0.02, 2)
        moves = [max(abs(other - box) / sides) for other in theirs.boxes[image][theirs.used[image]]]
        assert gap == pytest.approx(min(moves, default=np.inf), rel=1e-4)


def test_copies_do_not_narrow_an_interval():
    def width(found, truth, groups):
        gain = gain_interval(
            Ranking(boxwise.tune(found, truth, "nms").apply(found), truth), Ranking(found, truth), groups=groups
        )
        return gain.high - gain.low

    originals = made_up(30, objects=5)
    found, truth, _ = copies(*originals, 10)
    assert width(found, truth, find_groups(found, truth)) == pytest.approx(width(*originals, None), rel=0.4)
    assert width(found, truth, Groups.singles(300)) < 0.5 * width(*originals, None)


def test_other_frames_of_a_fitted_scene_count_as_fitted():
    found, truth, clips = video(clips=4, frames=40)
    found, truth = named(found, truth, None)
    fitted = (clips < 2) & (np.arange(160) % 40 < 20)
    parts = found.take_images(fitted), truth.take_images(fitted)
    memory = fitted_images(parts[1], find_groups(*parts))
    assert share_fitted_on(memory, truth.take_images((clips < 2) & ~fitted)) == 1
    assert share_fitted_on(memory, truth.take_images(clips >= 2)) == 0
