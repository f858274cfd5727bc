"""Where the tasks of a stream run. A task is a function of a value that all tasks share, and of one item."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from boxwise._support.progress import progress
from boxwise._support.threads import two_at_a_time

Result = TypeVar("Result")


def _in_this_process(task: Callable[[Any, Any], Result], shared: Any, items: Iterable[Any]) -> Iterator[Result]:
    return two_at_a_time(partial(task, shared), items)


@dataclass(frozen=True)
class Crew:
    execute: Callable[..., Iterator[Any]] = _in_this_process

    def map(
        self, description: str, task: Callable[[Any, Any], Result], shared: Any, items: Iterable[Any], count: int
    ) -> Iterator[Result]:
        """Yield the results of `count` tasks in order, under a progress bar."""
        with progress(description, count) as advance:
            for result in self.execute(task, shared, items):
                yield result
                advance(1)


@contextmanager
def runner_on(scheduler: str | None) -> Iterator[Crew]:
    if not scheduler:
        yield Crew()
        return
    from boxwise.stream.cluster import connected

    with connected(scheduler) as cluster:
        yield Crew(cluster.map)
