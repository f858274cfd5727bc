"""Model files name their inputs."""

from pathlib import Path

import numpy as np
import pytest
from synthetic import made_up

import boxwise
from boxwise._support.archive import read_archive, write_archive

RELEASED = Path(__file__).parents[2] / "models" / "format-1" / "learned.boxwise"


def rewritten(path, inputs, terms):
    """Save the model with these of the scorer's inputs and terms, in this order."""
    boxwise.load(RELEASED).save(path)
    archive = read_archive(path)
    arrays, names = archive.arrays, archive.header["settings"]["names"]["scorer"]
    names[:] = [names[0][at] for at in inputs], [names[1][at] for at in terms]
    arrays["scorer_ranges"], arrays["scorer_hidden_weights"] = (
        arrays["scorer_ranges"][:, inputs],
        arrays["scorer_hidden_weights"][inputs],
    )
    for part in ("scorer_output_weights", "scorer_output_offsets"):
        arrays[part] = arrays[part][:, terms]
    write_archive(path, archive)
    return archive


@pytest.mark.filterwarnings("ignore::boxwise.BoxwiseWarning")
def test_the_order_in_the_file_does_not_matter(tmp_path):
    rng, found = np.random.default_rng(0), made_up(10)[0]
    rewritten(tmp_path / "model", rng.permutation(48), rng.permutation(16))
    shuffled, plain = (boxwise.load(path).apply(found) for path in (tmp_path / "model", RELEASED))
    np.testing.assert_array_equal(shuffled.scores, plain.scores)


def test_a_feature_that_the_file_lacks_has_no_weight(tmp_path):
    rewritten(tmp_path / "model", np.delete(np.arange(48), 7), np.delete(np.arange(16), 5))
    older, whole = (boxwise.load(path).chosen.scorer for path in (tmp_path / "model", RELEASED))
    assert whole.hidden_weights[7].any() and whole.output_weights[:, 5].any()
    whole.hidden_weights[7] = whole.output_weights[:, 5] = 0
    np.testing.assert_array_equal(older.hidden_weights, whole.hidden_weights)
    np.testing.assert_array_equal(older.output_weights, whole.output_weights)


def test_an_unknown_feature_is_named(tmp_path):
    archive = rewritten(tmp_path / "model", np.arange(48), np.arange(16))
    archive.header["settings"]["names"]["scorer"][0][3] = "phase of the moon"
    write_archive(tmp_path / "model", archive)
    with pytest.raises(boxwise.BoxwiseError, match=r"phase of the moon.*newer boxwise"):
        boxwise.load(tmp_path / "model")
