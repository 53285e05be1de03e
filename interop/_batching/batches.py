"""Streaming batches in order, with optional work ahead."""

import operator
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from interop import _core
from interop._base.aliases import Target
from interop._base.errors import InteropTypeError, InteropValueError, type_name
from interop._batching.gathering import Gathering
from interop._batching.rows import Rows
from interop._batching.shaping import read_shaping
from interop._batching.stacking import stacked
from interop._batching.workers import Job, Task, is_bound_to_thread, run_job, work_ahead
from interop._convert import classify, read_request
from interop._core import LoadedBackend, Request, shielded
from interop._trees.containers import is_container, is_standard


@shielded
def batches(
    source: Any,
    size: int,
    *,
    to: Target = None,
    map: Callable[[Any], Any] | None = None,
    workers: int = 0,
    pad: Any = None,
    mask: bool = False,
    ragged: Any = (),
) -> Generator[Any, None, None]:
    """Yields batches of `size` items in order. The last may be smaller.

    Args:
        source: A tensor, or a tuple, mapping or dataclass of tensors, to slice along the first axis; or a
            list or any other iterable of items, to stack.
        size: The number of items in a batch.
        to: The framework of the batches. The default is the source's.
        map: A function that is applied to each batch in the source's framework, before the conversion.
        workers: The number of threads that prepare batches, each at most two ahead of the loop.
        pad: As for `stack`. Each batch is padded to its own longest item.
        mask: As for `stack`. Each batch is then a tuple with its masks, for `map` too.
        ragged: As for `stack`.

    Returns:
        A generator of batches. Closing it stops the threads.

    Raises:
        InteropError: An argument cannot work, or the items of a batch are not alike.

    Example:
        >>> [batch.tolist() for batch in batches(np.arange(5), 2, map=lambda batch: batch * 10)]
        [[0, 10], [20, 30], [40]]
    """
    size, workers = _count("size", size, 1), _count("workers", workers, 0)
    if map is not None and not callable(map):
        raise InteropTypeError(f"map must be a function of one batch, not a {type_name(map)}.")
    request, shaping = None if to is None else read_request(to), read_shaping(pad, mask, ragged)
    if classify(source) or _is_record(source):
        direct = request if map is None else None
        tasks = _slices(Rows(source, shaping, direct is not None), size, direct)
    else:
        groups = _groups(source, size, request.target if request and map is None else None)
        join = partial(shielded(stacked), to=to if map is None else None, shaping=shaping)
        tasks = (Task(partial(join, group), partial(is_bound_to_thread, group)) for group in groups)
    if map is not None:
        tasks = (task._replace(job=partial(_mapped, task.job, map, to)) for task in tasks)
    return work_ahead(tasks, workers) if workers else (run_job(task.job) for task in tasks)


def _is_record(source: Any) -> bool:
    """Whether `source` holds whole columns. Any other sequence than a tuple, or a data set, holds items."""
    if not is_container(source):
        return False
    if is_standard(source):
        return not isinstance(source, list)
    return not (
        hasattr(source, "__len__") and (hasattr(source, "__getitem__") or hasattr(source, "__iter__"))
    )


def _count(name: str, given: Any, least: int) -> int:
    if isinstance(given, bool) or not hasattr(given, "__index__"):
        raise InteropTypeError(f"{name}={given!r} is not an integer.", f"Pass one of at least {least}.")
    if given < least:
        raise InteropValueError(f"{name}={given} is too small.", f"Pass at least {least}.")
    return operator.index(given)


def _iterate(source: Any) -> Iterator[Any]:
    if isinstance(source, str | bytes) or not any(
        hasattr(source, name) for name in ("__iter__", "__getitem__")
    ):
        raise InteropTypeError(
            f"A {type_name(source)} cannot be batched.",
            "Pass a tensor, a container of tensors or an iterable.",
        )
    items: Iterator[Any] = iter(source)
    if getattr(type(source), "__iter__", Sequence.__iter__) is Sequence.__iter__:
        # Python indexes such an object until IndexError, which a data set need not ever raise.
        with suppress(TypeError, NotImplementedError):  # it has no length
            return islice(items, len(source))
    return items


def _slices(rows: Rows, size: int, request: Request | None) -> Iterator[Task]:
    for start in range(0, rows.length, size):
        yield Task(partial(rows.take, slice(start, min(start + size, rows.length)), request), rows.in_graph)


def _groups(source: Any, size: int, target: LoadedBackend | None) -> Iterator[list[Any]]:
    """The items of each batch. A list has them all at once, so they cannot be one array, refilled."""
    items = _iterate(source)
    if type(source) is list:
        return iter(lambda: list(islice(items, size)), [])
    return iter(lambda: _gathered(items, size, target), [])


@shielded
def _gathered(items: Iterator[Any], size: int, target: LoadedBackend | None) -> list[Any]:
    return list(map(Gathering(size, target).take, islice(items, size)))


def _mapped(job: Job, function: Callable[[Any], Any], to: Target) -> Any:
    result = function(job())
    return _core.to(result, to) if to is not None and (classify(result) or is_container(result)) else result
