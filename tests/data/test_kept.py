import copy
import pickle

import numpy as np
import pytest

from boxwise import soft_nms


@pytest.mark.parametrize("count", [0, 1, 4, 30])
def test_its_length_is_the_count_of_boxes_and_it_still_unpacks(count):
    kept = soft_nms(np.arange(count)[:, None] * 20 + [0, 0, 10, 10], np.full(count, 0.5))
    boxes, scores, _, index = kept
    assert (len(kept), bool(kept), len(boxes), len([*kept])) == (count, count > 0, count, 4)
    assert kept[1] is scores
    assert kept[-1] is next(reversed(kept)) is kept._asdict()["index"] is index
    for other in (kept._replace(classes=index), pickle.loads(pickle.dumps(kept)), copy.deepcopy(kept)):
        assert (type(other), other.scores.tolist()) == (type(kept), scores.tolist())
    assert repr(kept).startswith(f"Kept: {count} box")
    assert repr(kept).count("0.500") == min(count, 10)
