"""Streaming batches in order, with optional work ahead."""

import operator
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any

from interop import _core
from interop._arguments import read_request
from interop._convert import is_container, source_of
from interop._core import Request
from interop._errors import InteropTypeError, InteropValueError, type_name
from interop._rows import Rows
from interop._stack import stack

Job = Callable[[], Any]
_AHEAD_PER_WORKER = 2


def batches(
    source: Any, size: int, *, to: Any = None, map: Callable[[Any], Any] | None = None, workers: int = 0
) -> Generator[Any, None, None]:
    """Yields batches of `size` items in order; the last may be smaller.

    Args:
        source: A tensor, or a tuple, mapping or dataclass of tensors, to slice along the first axis; or a
            list or any other iterable of items, to stack.
        to: The batches' framework. Default: the source's.
        map: Applied to each batch in the source's framework, before the conversion to `to`.
        workers: Threads that prepare batches, at most two each ahead of the loop. 0 uses none.

    >>> import numpy as np
    >>> [batch.tolist() for batch in batches(np.arange(5), 2, map=lambda batch: batch * 10)]
    [[0, 10], [20, 30], [40]]
    """
    size, workers = _count("size", size, 1), _count("workers", workers, 0)
    if map is not None and not callable(map):
        raise InteropTypeError(f"map must be a function of one batch, not a {type_name(map)}.")
    request = None if to is None else read_request(to, None, None, None, None)
    if source_of(source) or (is_container(source) and not isinstance(source, list)):
        jobs = _slices(Rows(source), size, None if map else request)
    else:
        jobs = _stacks(_iterate(source), size, None if map else to)
    if map is not None:
        jobs = (partial(_mapped, job, map, to) for job in jobs)
    return _work_ahead(jobs, workers) if workers else (job() for job in jobs)


def _count(name: str, given: Any, least: int) -> int:
    if isinstance(given, bool) or not hasattr(given, "__index__"):
        raise InteropTypeError(f"{name}={given!r} is not an integer. Pass one of at least {least}.")
    if given < least:
        raise InteropValueError(f"{name}={given} is too small. Pass at least {least}.")
    return operator.index(given)


def _iterate(source: Any) -> Iterator[Any]:
    if isinstance(source, str | bytes) or not any(
        hasattr(source, name) for name in ("__iter__", "__getitem__")
    ):
        raise InteropTypeError(
            f"A {type_name(source)} cannot be batched. Pass a tensor, a container of tensors or an iterable."
        )
    items: Iterator[Any] = iter(source)
    return items


def _slices(rows: Rows, size: int, request: Request | None) -> Iterator[Job]:
    for start in range(0, rows.length, size):
        yield partial(rows.take, slice(start, min(start + size, rows.length)), request)


def _stacks(items: Iterator[Any], size: int, to: Any) -> Iterator[Job]:
    while group := list(islice(items, size)):
        yield partial(stack, group, to=to)


def _mapped(job: Job, function: Callable[[Any], Any], to: Any) -> Any:
    result = function(job())
    return _core.to(result, to) if to is not None and (source_of(result) or is_container(result)) else result


def _work_ahead(jobs: Iterator[Job], workers: int) -> Generator[Any, None, None]:
    """The source is read on the caller's thread, so it need not be thread-safe."""
    pool = ThreadPoolExecutor(workers, "interop-batches")
    pending: deque[Future[Any]] = deque()

    def submit(count: int) -> None:
        try:
            pending.extend(pool.submit(job) for job in islice(jobs, count))
        except Exception as error:
            # Raised in its turn, after the batches that came before it.
            pending.append(Future())
            pending[-1].set_exception(error)

    try:
        submit(_AHEAD_PER_WORKER * workers)
        while pending:
            yield pending.popleft().result()
            submit(1)
    finally:
        pool.shutdown(cancel_futures=True)
