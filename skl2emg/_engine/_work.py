"""Turning jobs into tasks. A task is a stack of small images, one image, or a part of a large one.

All the jobs on one image are opened together, so that they share their common stages. However the
work is cut, the chunks' values are combined one by one and in order, so it never shows in a result.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple

from skl2emg._compute import MAX_WHOLE_BATCH_NUMBERS, get_device
from skl2emg._engine._blocks import Root
from skl2emg._engine._chunks import OpenItem, Reduction, chunk_regions
from skl2emg._engine._device_stacks import size_stack
from skl2emg._engine._items import Item, is_opaque
from skl2emg._engine._pieces import reads_in_pieces
from skl2emg._engine._readable import Readable
from skl2emg._engine._stages import Chain
from skl2emg._engine._workers import Task, Workers
from skl2emg._io import Pixels

# A job's cost is the numbers that it computes. Smaller tasks cost more to schedule than they gain,
# and larger ones hold too many partial results.
_MIN_TASK_COST = 2**20
_MAX_TASK_COST = 2**25
# Threads take longer to start than a lone image of this size takes.
_MAX_UNSHARED_PIXELS = 2**14
# With fewer, a worker idles for long while another finishes the last.
_TASKS_PER_WORKER = 16
# A stack's widest node should hold about this many numbers, to stay in cache. A few images are
# stacked even so, which saves more time in the interpreter than it loses there.
_STACK_NUMBERS = 200_000
_MIN_STACK_IMAGES = 4
# With several operations on each image, as in a preset, the interpreter takes a larger share.
_MIN_SHARED_STACK_IMAGES = 8
_MAX_STACK_IMAGES = 64
# What a user's function costs is not known. It counts as this many numbers for each pixel.
_OPAQUE_FOOTPRINT = 64


class Job(NamedTuple):
    """One item to reduce."""

    item: Item
    reduction: Reduction


class _Operation(NamedTuple):
    """A job, apart from its image."""

    stages: Chain
    reduction: Reduction


class _Size(NamedTuple):
    """The numbers that an operation computes for one image."""

    total: int
    widest_node: int
    n_chunks: int
    """Of no meaning if the operation is opaque."""
    is_opaque: bool


def _measure(source: Readable, chains: Sequence[Chain]) -> list[_Size]:
    # On one root, the stages that chains have in common are described once.
    root = Root([source], evaluating=False)
    sizes = []
    for stages in chains:
        known = tuple(takewhile(lambda stage: not is_opaque(stage), stages))
        opaque = len(known) < len(stages)
        levels = root.open(known)
        total = sum(
            level.description.grid.size * _OPAQUE_FOOTPRINT if opaque else level.cost
            for level in levels
        )
        n_chunks = sum(len(chunk_regions(level.description)) for level in levels)
        sizes.append(_Size(total, root.most_numbers, n_chunks, opaque))
    return sizes


class Work:
    """Some operations on some images of one header. It pickles without what it has opened."""

    def __init__(
        self,
        sources: Sequence[Readable],
        operations: Sequence[_Operation],
        device: str,
        bytes_per_image: int = 0,
    ) -> None:
        self._sources = sources
        self._operations = operations
        self._device = device
        self._bytes_per_image = bytes_per_image
        self._opened: list[OpenItem] | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Work, (self._sources, self._operations, self._device, self._bytes_per_image)

    def _open(self, root: Root) -> list[OpenItem]:
        return [OpenItem(root.open(operation.stages)) for operation in self._operations]

    def _stacks(self) -> list[tuple[Sequence[int], Root]]:
        """Decode the images, and stack those that have data everywhere and one type of number."""
        if len(self._sources) == 1:
            return [([0], Root(self._sources, self._device))]
        decoded = [source.read() for source in self._sources]
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for image, pixels in enumerate(decoded):
            groups[pixels.values.dtype.char if pixels.valid is None else image].append(image)
        stacks: list[tuple[Sequence[int], Root]] = []
        for images in groups.values():
            sources = [self._sources[image] for image in images]
            some: list[Pixels] = [decoded[image] for image in images]
            stacks.append((images, Root(sources, self._device, decoded=some)))
        return stacks

    def run(self) -> list[list[Any]]:
        """Do all the work, and return each image's result of each operation."""
        device = get_device(self._device)
        with device.reserving(len(self._sources) * self._bytes_per_image):
            return device.run_ahead(self._run)

    def _run(self) -> list[list[Any]]:
        results: list[list[Any]] = [[] for _ in self._sources]
        for images, root in self._stacks():
            for operation, item in zip(self._operations, self._open(root)):
                values = get_device(self._device).settled(_visit(operation.reduction, item, 0, 1))
                for image, result in zip(images, operation.reduction.finish(item, values)):
                    results[image].append(result)
        return results

    # The methods below serve one image whose work is shared between tasks.

    def item(self, operation: int) -> OpenItem:
        """Return an operation's item. Threads share it, and processes open their own."""
        with self._lock:
            if self._opened is None:
                self._opened = self._open(Root(self._sources, self._device))
        return self._opened[operation]

    def visit(self, operation: int, part: int, n_parts: int) -> list[Any]:
        """Return the values of a run of one operation's chunks."""
        reduction = self._operations[operation].reduction
        with get_device(self._device).reserving(self._bytes_per_image):
            return list(_visit(reduction, self.item(operation), part, n_parts))

    def finish(self, operation: int, values: Iterator[Any] | None = None) -> Any:
        """Return one operation's result, from its chunks' values or else from nothing."""
        reduction = self._operations[operation].reduction
        item = self.item(operation)
        return reduction.finish(item, values or _visit(reduction, item, 0, 1))[0]

    def close(self) -> None:
        """Free the decoded image."""
        self._opened = None


def _visit(reduction: Reduction, item: OpenItem, part: int, n_parts: int) -> Iterator[Any]:
    n_chunks = len(item.regions)
    for index in range(n_chunks * part // n_parts, n_chunks * (part + 1) // n_parts):
        yield from reduction.visit(item, index)


class Assignment(NamedTuple):
    """Some work, the jobs that it does, and how it is cut into tasks."""

    work: Work
    jobs: list[list[int]]
    """For each image, the number of each operation's job."""
    n_parts: list[int] | None
    """For each operation, its number of tasks. None makes the whole work one task."""

    def tasks(self) -> list[Task]:
        """Return the tasks."""
        if self.n_parts is None:
            return [self.work.run]
        tasks: list[Task] = []
        for operation, n_parts in enumerate(self.n_parts):
            if n_parts == 1:
                tasks.append(partial(self.work.finish, operation))
            else:
                tasks += [partial(self.work.visit, operation, k, n_parts) for k in range(n_parts)]
        return tasks

    def results(self, returned: Iterator[Any]) -> Iterator[tuple[int, Any]]:
        """Take what the tasks return, in order, and yield each job's number and its result."""
        if self.n_parts is None:
            yield from zip(chain(*self.jobs), chain(*next(returned)))
            return
        for operation, (job, n_parts) in enumerate(zip(self.jobs[0], self.n_parts)):
            if n_parts == 1:
                yield job, next(returned)
            else:
                values = chain.from_iterable(islice(returned, n_parts))
                yield job, self.work.finish(operation, values)
        self.work.close()


@dataclass
class _Group:
    """Images that have one header and the same operations."""

    operations: list[_Operation]
    sources: list[Readable]
    jobs: list[list[int]]

    @cached_property
    def sizes(self) -> list[_Size]:
        """Of each operation. Measuring takes as long as a small image does, so it waits."""
        return _measure(self.sources[0], [operation.stages for operation in self.operations])

    @property
    def cost(self) -> int:
        """The cost of one image."""
        return sum(size.total for size in self.sizes)


def _operation_key(job: Job) -> tuple[int, int]:
    # Items of one step and one size share their stages, so identity is enough, and is fast.
    return id(job.item.stages), id(job.reduction)


def _by_image(jobs: Sequence[Job]) -> list[list[int]]:
    """Return the numbers of each image's jobs. An image that is listed twice counts as two."""
    images: dict[Hashable, int] = {}
    repeats: dict[tuple[int, ...], int] = defaultdict(int)
    by_image: dict[tuple[int, int], list[int]] = defaultdict(list)
    for number, job in enumerate(jobs):
        image = images.setdefault(job.item.source.identity, number)
        key = (image, *_operation_key(job))
        repeats[key] += 1
        by_image[image, repeats[key]].append(number)
    return list(by_image.values())


def _group(jobs: Sequence[Job]) -> list[_Group]:
    groups: dict[Hashable, _Group] = {}
    for numbers in _by_image(jobs):
        own = [jobs[number] for number in numbers]
        source = own[0].item.source
        key = (source.header, *map(_operation_key, own))
        if key not in groups:
            operations = [_Operation(job.item.stages, job.reduction) for job in own]
            groups[key] = _Group(operations, [], [])
        groups[key].sources.append(source)
        groups[key].jobs.append(numbers)
    return list(groups.values())


def _is_small(source: Readable) -> bool:
    return math.prod(source.header.shape) <= _MAX_UNSHARED_PIXELS


def _task_cost(total_cost: int, workers: Workers) -> float:
    """Return the cost that one task should have."""
    share = total_cost / (_TASKS_PER_WORKER * workers.number)
    return min(max(share, _MIN_TASK_COST), _MAX_TASK_COST)


def _most_stacked(sizes: Sequence[_Size]) -> int:
    """Return how many images a stack may have."""
    widest = max(size.widest_node for size in sizes)
    # An image that is stacked must also come in one batch when it is alone, or its sums would be
    # rounded differently.
    if widest > MAX_WHOLE_BATCH_NUMBERS or any(size.is_opaque for size in sizes):
        return 1
    least = _MIN_STACK_IMAGES if len(sizes) == 1 else _MIN_SHARED_STACK_IMAGES
    return min(max(_STACK_NUMBERS // widest, least), _MAX_STACK_IMAGES)


def _count_parts(source: Readable, size: _Size, task_cost: float, workers: Workers) -> int:
    n_parts = max(round(size.total / task_cost), 1)
    if not size.is_opaque:
        n_parts = min(n_parts, size.n_chunks)
    if workers.are_threads or reads_in_pieces(source):
        return n_parts
    # A process decodes the image anew for each part, and would call a user's function again.
    return 1 if size.is_opaque else min(n_parts, workers.number)


def _stacked(group: _Group, n_stacked: int, device: str) -> Iterator[Assignment]:
    for first in range(0, len(group.sources), n_stacked):
        some = slice(first, first + n_stacked)
        yield Assignment(
            Work(group.sources[some], group.operations, device), group.jobs[some], None
        )


def _assign_to_one(groups: Sequence[_Group], device: str) -> Iterator[Assignment]:
    for group in groups:
        n_stacked = 1 if len(group.sources) == 1 else _most_stacked(group.sizes)
        yield from _stacked(group, n_stacked, device)


def _assign_to_several(
    groups: Sequence[_Group], workers: Workers, device: str
) -> Iterator[Assignment]:
    left = sum(group.cost * len(group.sources) for group in groups)
    task_cost = _task_cost(left, workers)
    in_order = []
    for group in groups:
        n_stacked = max(min(_most_stacked(group.sizes), int(task_cost // group.cost)), 1)
        in_order += [(whole, group) for whole in _stacked(group, n_stacked, device)]
    for whole, group in sorted(in_order, key=lambda pair: pair[0].jobs[0][0]):
        # Workers that share an image wait for each other. So unless it is huge, they do so only
        # where too little is left to keep the others busy meanwhile.
        others_would_idle = left < (workers.number + 1) * group.cost
        most = task_cost if others_would_idle else _MAX_TASK_COST
        left -= group.cost * len(whole.jobs)
        if round(group.cost / most) > 1:
            source = group.sources[0]
            n_parts = [_count_parts(source, size, task_cost, workers) for size in group.sizes]
            yield whole._replace(n_parts=n_parts)
        else:
            yield whole


def _assign_to_gpu(jobs: Sequence[Job], workers: Workers, device: str) -> list[Assignment]:
    """Cut jobs into stacks. An image is never shared, because its parts would only take turns."""
    assignments = []
    for group in _group(jobs):
        n_images = len(group.sources)
        stack = size_stack(group.sources[0], group.operations, n_images, workers, device)
        for first in range(0, n_images, stack.n_images):
            some = slice(first, first + stack.n_images)
            work = Work(group.sources[some], group.operations, device, stack.bytes_per_image)
            assignments.append(Assignment(work, group.jobs[some], None))
    return sorted(assignments, key=lambda assignment: assignment.jobs[0][0])


def assign(jobs: Sequence[Job], workers: Workers, device: str) -> list[Assignment]:
    """Cut jobs into work that keeps the workers evenly busy, roughly in the order of the jobs."""
    if device != "cpu":
        return _assign_to_gpu(jobs, workers, device)
    if len(jobs) == 1 and (workers.number == 1 or _is_small(jobs[0].item.source)):
        # There is nothing to decide, and even grouping would be noticed in a small image.
        [(item, reduction)] = jobs
        work = Work([item.source], [_Operation(item.stages, reduction)], device)
        return [Assignment(work, [[0]], None)]
    if workers.number > 1:
        return list(_assign_to_several(_group(jobs), workers, device))
    assignments = _assign_to_one(_group(jobs), device)
    return sorted(assignments, key=lambda assignment: assignment.jobs[0][0])


def visits(job: Job, workers: Workers, device: str) -> list[Task]:
    """Return tasks that each give a few chunks' values, for a caller that uses them up itself."""
    source = job.item.source
    stages = job.item.stages
    [size] = _measure(source, [stages])
    n_parts = _count_parts(source, size, _task_cost(size.total, workers), workers)
    operations = [_Operation(stages, job.reduction)]
    n_bytes = 0
    if device != "cpu":
        n_bytes = size_stack(source, operations, 1, workers, device).bytes_per_image
    work = Work([source], operations, device, n_bytes)
    return [partial(work.visit, 0, part, n_parts) for part in range(n_parts)]
