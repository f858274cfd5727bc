import json
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from synthetic import made_up, video

from boxwise import BoxwiseError, Layout, stream, write_detections, write_truth
from boxwise.formats import to_frame
from boxwise.stream import cluster, table

distributed = pytest.importorskip("distributed")
ON_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}


@pytest.fixture(scope="module")
def workers():
    """Two worker processes."""
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=60, **ON_LOOPBACK) as started:
        yield started


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "BATCH_ROWS", 150)
    to_frame(made_up(60)[0]).sample(fraction=1, shuffle=True, seed=0).write_parquet(tmp_path / "found.parquet")
    return tmp_path / "found.parquet"


def test_eval_on_workers_equals_one_process(workers, source, cli, tmp_path):
    write_truth(made_up(60)[1], tmp_path / "truth.json")
    command = "eval", source, tmp_path / "truth.json", "--json", "--pooled", "--per-image"
    there = json.loads(cli(*command, "--scheduler", workers.scheduler_address).out)
    assert there == json.loads(cli(*command).out)
    assert there["AP"] > 0.1


def test_video_on_workers_has_the_tracks_of_one_process(workers, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "BATCH_ROWS", 400)
    found, source = video(2, 20)[0], tmp_path / "found.parquet"
    to_frame(found).sample(fraction=1, shuffle=True, seed=0).write_parquet(source)
    for name, scheduler in {"here": None, "there": workers.scheduler_address}.items():
        done = stream.apply_file(
            Layout().fit(found), source, tmp_path / f"{name}.csv", scheduler=scheduler, lookahead=2
        )
        assert done.tracked
    assert_frame_equal(*(pl.read_csv(tmp_path / f"{name}.csv").sort("image", "x1") for name in ("here", "there")))


def test_apply_survives_a_worker_that_stops_mid_run(workers, source, tmp_path):
    here, stopped = os.getpid(), tmp_path / "stopped"

    # Local, so that it is pickled by value: workers cannot import this file.
    class Fatal:
        def apply(self, found):
            if os.getpid() != here and 30 in found.images.ids and not stopped.exists():
                stopped.touch()
                os._exit(1)
            return found.take(found.scores > 0.3)

    stream.apply_file(Fatal(), source, tmp_path / "there.parquet", scheduler=workers.scheduler_address)
    stream.apply_file(Fatal(), source, tmp_path / "here.parquet")
    assert stopped.exists()
    assert_frame_equal(pl.read_parquet(tmp_path / "there.parquet"), pl.read_parquet(tmp_path / "here.parquet"))


def test_bad_input_on_a_worker_is_the_same_clear_error(workers, source, tmp_path):
    write_truth(made_up(60)[1], tmp_path / "truth.json")
    pl.read_parquet(source).with_columns(pl.when(pl.int_range(pl.len()) != 900).then("x1")).write_parquet(source)
    with pytest.raises(BoxwiseError, match="row 901: x1 is empty"):
        stream.evaluate_file(source, tmp_path / "truth.json", scheduler=workers.scheduler_address)


def test_a_cluster_without_workers_is_refused(source, monkeypatch):
    monkeypatch.setattr(cluster, "WAIT_SECONDS", 1)
    with distributed.LocalCluster(n_workers=0, **ON_LOOPBACK) as empty, pytest.raises(BoxwiseError, match="no workers"):
        stream.evaluate_file(source, source, scheduler=empty.scheduler_address)


def test_a_cluster_takes_parquet_only(workers, tmp_path):
    write_detections(made_up(5)[0], tmp_path / "found.csv")
    with pytest.raises(BoxwiseError, match="Parquet only"):
        stream.evaluate_file(tmp_path / "found.csv", tmp_path, scheduler=workers.scheduler_address)


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="only root can change a worker's user")
def test_a_worker_of_another_user_reads_through_a_link(source):
    def become_nobody():
        os.umask(0o077)
        os.seteuid(65534)

    truth = made_up(60)[1]
    with TemporaryDirectory() as shared:
        os.chmod(shared, 0o755)
        (link := Path(shared, "link.parquet")).symlink_to(shutil.copy(source, shared))
        here = stream.evaluate_file(link, truth)
        with distributed.LocalCluster(n_workers=1, threads_per_worker=1, silence_logs=60, **ON_LOOPBACK) as started:
            address = started.scheduler_address
            # This loads all code while the worker can still read it.
            stream.evaluate_file(link, truth, scheduler=address)
            with distributed.Client(address, set_as_default=False) as client:
                client.run(become_nobody)
                assert stream.evaluate_file(link, truth, scheduler=address).ap == here.ap
                link.chmod(0o600)
                with pytest.raises(BoxwiseError, match=r"On the worker.*link.parquet"):
                    stream.evaluate_file(link, truth, scheduler=address)
                client.run(os.seteuid, 0)
