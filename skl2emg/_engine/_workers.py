"""Running tasks in order, on this process's threads or on whatever joblib's backend is."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

import joblib
from joblib.parallel import get_active_backend

from skl2emg._engine._threads import count_cpus, single_threaded

Task = Callable[[], Any]

# Results wait in memory for their turn, so only this many tasks are started ahead.
_TASKS_AHEAD_PER_THREAD = 4
_TASKS_PER_WAVE_AND_WORKER = 32


class Workers(NamedTuple):
    """Who runs the tasks."""

    number: int
    are_threads: bool
    """Whether they are this process's threads, which share its memory and its GPU."""


def find_workers(n_jobs: int | None) -> Workers:
    """Resolve ``n_jobs`` under the active ``joblib.parallel_config``."""
    backend, _ = get_active_backend(prefer="threads")
    are_threads = getattr(backend, "supports_sharedmem", False)
    if n_jobs is None:
        # Asked with a preference for threads, joblib would report 1 for an unset number.
        _, n_jobs = get_active_backend()
    if n_jobs is None:
        n_jobs = single_threaded.allowed() if are_threads else -1
    count = backend.effective_n_jobs(n_jobs)
    # More threads than a container's share of the CPUs would only wait for each other.
    if are_threads and count > 1:
        count = min(count, count_cpus())
    return Workers(count, are_threads)


def _run(task: Task) -> Any:
    # Some BLAS libraries keep their limit for each thread, so every worker sets its own.
    with single_threaded:
        return task()


def _on_threads(tasks: Iterable[Task], n_threads: int) -> Iterator[Any]:
    # joblib's own threads are polled every 10 ms, which is much of the time that an image takes.
    pool = ThreadPoolExecutor(n_threads)
    pending: deque[Future[Any]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(_run, task))
            if len(pending) > _TASKS_AHEAD_PER_THREAD * n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # After an error or Ctrl-C, tasks that have not started are abandoned.
        pool.shutdown(wait=False, cancel_futures=True)


def _on_backend(tasks: Iterable[Task], n_workers: int) -> Iterator[Any]:
    # Waves bound the results in memory on every backend, also those that cannot stream.
    tasks = iter(tasks)
    with joblib.Parallel(n_workers, prefer="threads") as parallel:
        while wave := list(islice(tasks, _TASKS_PER_WAVE_AND_WORKER * n_workers)):
            yield from parallel(joblib.delayed(_run)(task) for task in wave)


def run_in_order(tasks: Iterable[Task], n_tasks: int, workers: Workers) -> Generator:
    """Yield what the tasks return. Close the generator, on the thread that started it."""
    with single_threaded:
        if not workers.are_threads:
            yield from _on_backend(tasks, workers.number)
        elif min(workers.number, n_tasks) > 1:
            yield from _on_threads(tasks, min(workers.number, n_tasks))
        else:
            yield from (task() for task in tasks)
