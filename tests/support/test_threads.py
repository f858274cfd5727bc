from itertools import count, islice
from threading import Barrier

import pytest

from boxwise._support.threads import thread_count, two_at_a_time


@pytest.mark.parametrize(("threads", "share"), [(1, 1), (2, 1), (9, 4)])
def test_two_calls_run_together_and_share_the_threads(monkeypatch, threads, share):
    monkeypatch.setenv("BOXWISE_THREADS", str(threads))
    together = Barrier(min(threads, 2), timeout=30)

    def work(item):
        together.wait()
        return item, thread_count()

    assert list(two_at_a_time(work, range(6))) == [(item, share) for item in range(6)]


def test_items_are_taken_only_as_they_are_due(monkeypatch):
    monkeypatch.setenv("BOXWISE_THREADS", "16")
    items = count()
    assert list(islice(two_at_a_time(str, items), 2)) == ["0", "1"]
    assert next(items) == 4
