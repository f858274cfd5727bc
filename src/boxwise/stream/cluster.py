"""Running the tasks of a stream on Dask. Workers read the input themselves, and send back only results."""

import platform
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from boxwise._support.errors import BoxwiseError, import_extra
from boxwise._support.threads import in_order

WAIT_SECONDS = 30
# Enough to keep workers busy, and few enough that results do not pile up behind a slow task.
_TASKS_PER_THREAD = 3


@dataclass(frozen=True)
class Cluster:
    client: Any

    def map(self, task: Callable[[Any, Any], Any], shared: Any, items: Iterable[Any]) -> Iterator[Any]:
        """Yield `task(shared, item)` for each item, in order."""
        # As the result of a task, `shared` can be made again when its worker is lost. Scattered data cannot.
        common = self._submit(partial(_same, shared))
        futures = (self._submit(partial(_run, task, item), common) for item in items)
        yield from in_order(futures, lambda: _TASKS_PER_THREAD * max(1, sum(self.client.nthreads().values())))

    def _submit(self, function: Callable[..., Any], *futures: Any) -> Any:
        with warnings.catch_warnings():
            # The warning's advice is to scatter.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(function, *futures, pure=False)


def _same(value: Any) -> Any:
    return value


def _run(task: Callable[[Any, Any], Any], item: Any, shared: Any) -> Any:
    try:
        return task(shared, item)
    except BoxwiseError as error:
        if not isinstance(error.__cause__, PermissionError | FileNotFoundError):
            raise
        raise BoxwiseError(
            f"On the worker at {platform.node()}: {error} Each worker's user must be able to use that same path."
        ) from error


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    distributed = import_extra("distributed", "cluster")
    try:
        client = distributed.Client(address, timeout=WAIT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BoxwiseError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Give the address that `dask scheduler` printed."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=WAIT_SECONDS)
        except TimeoutError as error:
            raise BoxwiseError(
                f"The scheduler at {address} has no workers. Start one: dask worker {address}"
            ) from error
        try:
            yield Cluster(client)
        except (distributed.KilledWorker, distributed.comm.CommClosedError, CancelledError) as error:
            raise BoxwiseError(
                f"The cluster at {address} failed ({error}). Check that its scheduler is running, and that each "
                "worker has this version of boxwise and 1 GB of memory for each thread."
            ) from error
