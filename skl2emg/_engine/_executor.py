"""Evaluating lists of items, on threads or on whatever joblib's backend is.

The unit of work is one window of one image. A task is a whole image or, for an image that would
otherwise keep the other workers waiting, a run of its windows. Either way the windows' values are
combined one by one and in order, so the grouping never shows in a result.
"""

import operator
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

import joblib
from joblib.parallel import get_active_backend
from tqdm.auto import tqdm

from skl2emg._compute import get_device
from skl2emg._engine._cache import MISSING, Store, digest, item_keys
from skl2emg._engine._items import Item
from skl2emg._engine._reader import Reader, once
from skl2emg._engine._reductions import Reduction
from skl2emg._engine._threads import single_threaded

# Smaller tasks cost more to schedule than they gain; larger ones hold too many partial results.
_MIN_TASK_PIXELS, _MAX_TASK_PIXELS = 2**15, 2**20
_TASKS_AHEAD_PER_THREAD = 4
# With fewer, a worker idles for long while another finishes the last.
_TASKS_PER_WORKER = 16
_TASKS_PER_WAVE_AND_WORKER = 64


class _Job:
    """One item being reduced. Threads share its reader, and processes open their own."""

    def __init__(self, item: Item, reduction: Reduction, device: str) -> None:
        self._arguments = self.item, self.reduction, self.device = item, reduction, device
        self.lock = threading.RLock()
        self.memo: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Job, self._arguments

    @once
    def reader(self) -> Reader:
        return self.item.open(get_device(self.device))

    def _values(self, part: int, n_parts: int) -> Iterator[Any]:
        n_windows = len(self.reader().windows())
        for index in range(n_windows * part // n_parts, n_windows * (part + 1) // n_parts):
            yield from self.reduction.visit(self.reader(), index)

    def part(self, part: int, n_parts: int) -> list[Any]:
        return list(self._values(part, n_parts))

    def finish(self, values: Iterator[Any] | None = None) -> Any:
        result = self.reduction.finish(self.reader(), values or self._values(0, 1))
        self.memo.clear()
        return result


def _run(function: Callable[[Any], Any], argument: Any) -> Any:
    with single_threaded:
        return function(argument)


def _on_threads(task: Callable[[Any], Any], arguments: Iterable[Any], n_jobs: int) -> Iterator[Any]:
    if n_jobs <= 1:
        yield from map(task, arguments)
        return
    # joblib's own threads are polled every 10 ms, which is much of the time that an image takes.
    pool, pending = ThreadPoolExecutor(n_jobs), deque[Future[Any]]()
    try:
        for argument in arguments:
            pending.append(pool.submit(task, argument))
            if len(pending) > _TASKS_AHEAD_PER_THREAD * n_jobs:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _on_backend(task: Callable[[Any], Any], arguments: Iterable[Any], n_jobs: int) -> Iterator[Any]:
    # Waves bound the results in memory on every backend, also those that cannot stream.
    arguments = iter(arguments)
    with joblib.Parallel(n_jobs, prefer="threads") as parallel:
        while wave := list(islice(arguments, _TASKS_PER_WAVE_AND_WORKER * n_jobs)):
            yield from parallel(joblib.delayed(_run)(task, argument) for argument in wave)


def _stream(tasks: Iterable[Callable[[], Any]], total: int, n_jobs: int, local: bool) -> Generator:
    with single_threaded:
        if local:
            yield from _on_threads(operator.call, tasks, min(n_jobs, total))
        else:
            yield from _on_backend(operator.call, tasks, n_jobs)


@dataclass(frozen=True)
class Executor:
    """The settings that every evaluating step takes, and the name on its progress bar."""

    n_jobs: int | None = None
    memory: Any = None
    verbose: int = 0
    device: str = "cpu"
    label: str = ""

    def _workers(self) -> tuple[int, bool]:
        """Return the number of workers, and whether they are this process's threads."""
        backend = get_active_backend(prefer="threads")[0]
        local = getattr(backend, "supports_sharedmem", False)
        default = single_threaded.allowed() if local else -1
        n_jobs = self.n_jobs or get_active_backend()[1] or default
        return backend.effective_n_jobs(n_jobs), local

    def _progress(self, values: Iterator[Any], total: int, unit: str) -> Iterable[Any]:
        return tqdm(values, self.label, total, leave=False, unit=unit) if self.verbose else values

    def apply(self, function: Callable[[Any], Any], arguments: Iterable[Any]) -> list[Any]:
        """Apply a function to each argument on this process's threads, and keep the order."""
        arguments = list(arguments)
        n_jobs = min(self._workers()[0], joblib.cpu_count(), len(arguments))
        with single_threaded:
            return list(_on_threads(function, arguments, n_jobs))

    def each(
        self, tasks: Iterable[Callable[[], Any]], total: int, use: Callable[[Any], None]
    ) -> None:
        """Run tasks on the workers, and use their results in order as they come."""
        with closing(_stream(tasks, total, *self._workers())) as results:
            for result in self._progress(results, total, "block"):
                use(result)

    def cached(self, compute: Callable[[], Any], items: Sequence[Item], *settings: Any) -> Any:
        """Return ``compute()``, from the memory if these items and settings were seen before."""
        store = Store(self.memory)
        key = digest(*item_keys(items), joblib.hash(settings)) if store else ""
        if not store or (value := store.get(key)) is MISSING:
            value = compute()
            if store:
                store.put(key, value)
        return value

    def reduce(self, items: Sequence[Item], reduction: Reduction, out: Any = None) -> Any:
        """Reduce each item, into the rows of ``out`` or into a new list."""
        get_device(self.device)
        out, store = [None] * len(items) if out is None else out, Store(self.memory)
        todo = dict.fromkeys(range(len(items)), "")
        if store:
            recipe = joblib.hash((reduction, self.device))
            todo = {index: digest(key, recipe) for index, key in enumerate(item_keys(items))}
            for index, key in list(todo.items()):
                if (value := store.get(key)) is not MISSING:
                    out[index] = value
                    del todo[index]
        results = self._reduce([items[index] for index in todo], reduction)
        with closing(results):
            shown = self._progress(results, len(todo), "image")
            for value, (index, key) in zip(shown, todo.items()):
                out[index] = value
                if store:
                    store.put(key, value)
        return out

    def _reduce(self, items: Sequence[Item], reduction: Reduction) -> Generator:
        n_jobs, local = self._workers()
        share = sum(item.n_pixels for item in items) / (_TASKS_PER_WORKER * n_jobs)
        task_pixels = min(max(share, _MIN_TASK_PIXELS), _MAX_TASK_PIXELS)
        # A process decodes the image anew for each part, so it gets few parts.
        most_parts = 1 if n_jobs == 1 else 2**20 if local else n_jobs
        jobs = [_Job(item, reduction, self.device) for item in items]
        n_parts = [min(max(1, round(item.n_pixels / task_pixels)), most_parts) for item in items]
        tasks = (
            job.finish if n == 1 else partial(job.part, k, n)
            for job, n in zip(jobs, n_parts)
            for k in range(n)
        )
        with closing(_stream(tasks, sum(n_parts), n_jobs, local)) as results:
            for job, n in zip(jobs, n_parts):
                yield (
                    next(results) if n == 1 else job.finish(chain.from_iterable(islice(results, n)))
                )
