"""Prepares batches ahead of the loop, on other threads."""

import contextvars
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from interop._base.aliases import Tensor, Tree
from interop._base.errors import InteropError
from interop._core import LoadedBackend, shielded
from interop._protocol.registry import backend_of_type, imported_adapters
from interop._trees.walk import flatten

Job = Callable[[], Any]
_AHEAD_PER_WORKER = 2


class Task(NamedTuple):
    job: Job
    in_graph: Callable[[], bool]  # a framework's tracing belongs to one thread, where the job then stays


@shielded
def run_job(job: Job) -> Any:
    return job()


@shielded
def _evaluate(tree: Tree) -> list[tuple[Tensor, LoadedBackend]]:
    """A lazy tensor may be computed only by the thread that defined it. Returns the tensors."""
    tensors = []
    with suppress(InteropError):  # such as a cycle, which whoever uses the tree reports
        tensors = [(leaf, source) for leaf in flatten(tree) if (source := backend_of_type(type(leaf)))]
        for leaf, source in tensors:
            source.adapter.evaluate(leaf)
    return tensors


@shielded
def is_bound_to_thread(tree: Tree) -> bool:
    """Readies the tensors for another thread, and says whether one is in a graph and so has to stay."""
    return any(source.own_calls.in_graph((leaf,)) for leaf, source in _evaluate(tree))


def _evaluated(job: Job) -> Any:
    _evaluate(batch := job())
    return batch


def _for_another_thread(job: Job) -> Job | None:
    """`job` under this thread's settings, or None if it has to run on this thread."""
    carried: Job | None = partial(contextvars.copy_context().run, _evaluated, job)
    for adapter in imported_adapters():
        carried = carried and adapter.with_thread_settings(carried)
    return carried


def _raise(error: Exception) -> None:
    raise error


def work_ahead(tasks: Iterator[Task], workers: int) -> Generator[Any, None, None]:
    """The source is read on the caller's thread, so it need not be thread-safe."""
    pool = ThreadPoolExecutor(workers, "interop-batches")
    pending: deque[Job] = deque()

    def submit(count: int) -> None:
        try:
            for job, in_graph in islice(tasks, count):
                carried = None if in_graph() else _for_another_thread(job)
                pending.append(pool.submit(carried).result if carried else job)
        except Exception as error:
            pending.append(partial(_raise, error))  # in its turn, after the batches that came before it

    try:
        submit(_AHEAD_PER_WORKER * workers)
        while pending:
            yield run_job(pending.popleft())
            submit(1)
    finally:
        pool.shutdown(cancel_futures=True)
