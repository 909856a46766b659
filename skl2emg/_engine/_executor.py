"""The executor: the one place that evaluates items, and that knows workers, progress and the cache.

It has three verbs. It *reduces* each item to a value, *samples* its cells, and *maps* its cells
into an array.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import joblib
import numpy as np

from skl2emg._compute import FloatArray, IntArray, get_device
from skl2emg._engine._cache import MISSING, Cache, digest, item_keys
from skl2emg._engine._chunks import Reduction
from skl2emg._engine._items import Item
from skl2emg._engine._mapping import Collect, MappedCells, Regions
from skl2emg._engine._sampling import Pick, Sample
from skl2emg._engine._threads import count_cpus
from skl2emg._engine._work import Job, assign, visits
from skl2emg._engine._workers import Task, Workers, find_workers, run_in_order


class Request(NamedTuple):
    """Items to reduce in one way."""

    items: Sequence[Item]
    reduction: Reduction
    out: Any
    """Takes each item's result by ``out[index] = result``: a list, or an array of rows."""
    convert: Callable[[Any], Any] | None = None
    """Applied to each result after the cache, so that requests that differ in this share it."""

    def deliver(self, index: int, result: Any) -> None:
        """Put one item's result in its place."""
        self.out[index] = result if self.convert is None else self.convert(result)


class Plan(NamedTuple):
    """What a step needs from the images, and how it then comes to its result.

    Plans that are carried out together read each image once.
    """

    requests: Sequence[Request]
    conclude: Callable[[], Any]

    def then(self, function: Callable[[Any], Any]) -> "Plan":
        """Return the plan whose result is a function of this one's."""
        return Plan(self.requests, lambda: function(self.conclude()))


def plan_reduction(
    items: Sequence[Item], reduction: Reduction, convert: Callable[[Any], Any] | None = None
) -> Plan:
    """Return the plan whose result is a list with each item's value."""
    results = [None] * len(items)
    return Plan([Request(items, reduction, results, convert)], lambda: results)


class _Missing(NamedTuple):
    """A result that the cache does not have."""

    request: Request
    position: int
    key: str


@dataclass(frozen=True)
class Executor:
    """The settings that every evaluating step takes, and the name on its progress bar."""

    n_jobs: int | None = None
    memory: Any = None
    verbose: int = 0
    device: str = "cpu"
    label: str = ""

    def reduce(self, items: Sequence[Item], reduction: Reduction) -> list[Any]:
        """Reduce each item to a value."""
        return self.carry_out([plan_reduction(items, reduction)])[0]

    def sample(self, items: Sequence[Item], size: int | None, seed: int) -> list[FloatArray]:
        """Compute at most ``size`` random cells of each item, as (n_cells, n_features)."""
        return self.reduce(items, Sample(size, seed, None))

    def sample_at(self, items: Sequence[Item], cells: Sequence[IntArray]) -> list[FloatArray]:
        """Compute given cells of each item, as (n_cells, n_features), with NaN for no data.

        An item's cells are distinct and ascend. They are counted level by level, then row by row.
        """
        plans = [plan_reduction([item], Pick(numbers)) for item, numbers in zip(items, cells)]
        return [values for [values] in self.carry_out(plans)]

    def map(
        self, items: Sequence[Item], dtype: Any = np.float32, fill: float = np.nan
    ) -> list[MappedCells]:
        """Compute all the cells of each item. Those without data get the value ``fill``."""
        return self.reduce(items, Collect(dtype, fill))

    def map_into(self, items: Sequence[Item], outs: Sequence[Any], fill: float = np.nan) -> None:
        """Write the cells of items of one level into anything that takes slices, region by region.

        Each output has the shape (*grid's shape, n_features), or the grid's shape for one feature.
        Only the calling thread writes to it.
        """
        workers = self._workers()
        jobs = (Job(item, Regions(fill)) for item in items)
        by_item = [visits(job, workers, self.device) for job in jobs]
        targets = [out for out, tasks in zip(outs, by_item) for _ in tasks]
        # Each image's tasks are dropped as they start, and with the last its decoded pixels.
        tasks = chain.from_iterable(by_item.pop(0) for _ in items)
        with closing(run_in_order(tasks, len(targets), workers)) as results:
            for regions, out in zip(self._progress(results, len(targets), "region"), targets):
                for region, cells in regions:
                    out[region] = cells if cells.ndim == len(out.shape) else cells[..., 0]

    def carry_out(self, plans: Sequence[Plan]) -> list[Any]:
        """Evaluate the requests of several plans in one pass, and return each plan's result."""
        cache = Cache(self.memory)
        missing = [
            entry
            for plan in plans
            for request in plan.requests
            for entry in self._look_up(request, cache)
        ]
        jobs = [Job(one.request.items[one.position], one.request.reduction) for one in missing]
        workers = self._workers()
        assignments = assign(jobs, workers, self.device)
        tasks = [task for assignment in assignments for task in assignment.tasks()]
        with closing(run_in_order(tasks, len(tasks), workers)) as returned:
            results = chain.from_iterable(one.results(returned) for one in assignments)
            for number, result in self._progress(results, len(jobs), "item"):
                entry = missing[number]
                entry.request.deliver(entry.position, result)
                if cache:
                    cache.put(entry.key, result)
        return [plan.conclude() for plan in plans]

    def _look_up(self, request: Request, cache: Cache) -> Iterator[_Missing]:
        """Deliver the results that the cache has, and yield the others."""
        if not cache:
            yield from (_Missing(request, position, "") for position in range(len(request.items)))
            return
        reduction_key = joblib.hash((request.reduction, self.device))
        for position, item_key in enumerate(item_keys(request.items)):
            key = digest(item_key, reduction_key)
            result = cache.get(key)
            if result is MISSING:
                yield _Missing(request, position, key)
            else:
                request.deliver(position, result)

    def remembering(self, plan: Plan, items: Sequence[Item], *settings: Any) -> Plan:
        """Return a plan whose result is cached under the items and the settings that decide it."""
        cache = Cache(self.memory)
        if not cache:
            return plan
        key = digest(*item_keys(items), joblib.hash(settings))
        known = cache.get(key)
        if known is not MISSING:
            return Plan([], lambda: known)

        def remember(result: Any) -> Any:
            cache.put(key, result)
            return result

        return plan.then(remember)

    def cached(self, compute: Callable[[], Any], items: Sequence[Item], *settings: Any) -> Any:
        """Return ``compute()``, from the cache if these items and settings were seen before."""
        return self.remembering(Plan([], compute), items, *settings).conclude()

    def apply(self, function: Callable[[Any], Any], arguments: Iterable[Any]) -> list[Any]:
        """Apply a function to each argument on this process's threads, and keep the order."""
        tasks = [partial(function, argument) for argument in arguments]
        # A cluster may have many more workers than this machine has cores.
        n_threads = min(find_workers(self.n_jobs).number, count_cpus()) if tasks[1:] else 1
        return list(run_in_order(tasks, len(tasks), Workers(n_threads, are_threads=True)))

    def each(self, tasks: Iterable[Task], n_tasks: int, use: Callable[[Any], None]) -> None:
        """Run tasks on the workers, and use their results in order as they come."""
        with closing(run_in_order(tasks, n_tasks, find_workers(self.n_jobs))) as results:
            for result in self._progress(results, n_tasks, "block"):
                use(result)

    def local_device(self) -> str:
        """Return the device for work in this process. A cluster's client needs no GPU."""
        return self.device if find_workers(self.n_jobs).are_threads else "cpu"

    def _workers(self) -> Workers:
        workers = find_workers(self.n_jobs)
        if workers.are_threads:
            get_device(self.device)  # A missing GPU is reported before any work starts.
        return workers

    def _progress(self, values: Iterator[Any], total: int, unit: str) -> Iterable[Any]:
        if not self.verbose:
            return values
        from tqdm.auto import tqdm  # In a notebook, it loads the widgets too.

        return tqdm(values, self.label, total, leave=False, unit=unit)
