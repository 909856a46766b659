"""Holding BLAS and OpenCV at one thread while the package runs its own.

Every thread that computes enters `single_threaded`, workers included, because a BLAS keeps its
limit in one of two places:

- for the whole process, as OpenBLAS does on its own threads. The first thread in lowers it, and
  only the last one out may restore it.
- for each thread, as MKL and any BLAS on OpenMP do. Each thread lowers and restores its own.

No list says which is which, since that depends on the build and on threadpoolctl's version. A
thread that enters after another, and still finds a limit above one, has found the second kind.
"""

import os
import threading
from functools import cache

import cv2
import joblib
from threadpoolctl import LibController, ThreadpoolController

Limits = dict[LibController, int]

# A BLAS built without threads, such as OpenCV 4's own, says nothing of what the user allows.
_LAYERS_WITHOUT_THREADS = ("disabled", "sequential")
# What stands for a BLAS's limit where threadpoolctl finds none, as with Apple's Accelerate.
_LIMIT_VARIABLES = ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")


@cache
def _blas_libraries() -> list[LibController]:
    # Looking for libraries takes milliseconds. NumPy's and SciPy's are loaded with the package.
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [
        one for one in found if one.info().get("threading_layer") not in _LAYERS_WITHOUT_THREADS
    ]


@cache
def count_cpus() -> int:
    """Return the process's share of the CPUs."""
    # joblib reads the container's quota from files, which takes as long as a small image does.
    return joblib.cpu_count()


@cache
def _no_library() -> ThreadpoolController:
    return ThreadpoolController().select(user_api=[])


def _get_limits() -> Limits:
    return {library: library.get_num_threads() for library in _blas_libraries()}


def _set_limits(limits: Limits) -> None:
    if not limits:
        return
    # threadpoolctl reserves OpenBLAS for the thread that set its limit, until that thread leaves
    # a ``with`` block. This empty one lets whichever thread is the last out restore the limit.
    with _no_library().limit():
        for library, n_threads in limits.items():
            library.set_num_threads(n_threads)


def _limits_in_environment() -> list[int]:
    # OpenMP takes a list, with one number for each level of nesting.
    values = [os.environ.get(name, "").split(",")[0].strip() for name in _LIMIT_VARIABLES]
    return [int(value) for value in values if value.isdecimal() and int(value) > 0]


class _ThreadState(threading.local):
    depth = 0
    """How many ``with`` blocks this thread is in."""
    lowered: Limits
    """The limits that this thread lowered, as it found them."""


class _SingleThreaded:
    """A context that any number of threads may be in, each to any depth.

    A thread must leave it itself, so a generator should not hold it across a ``yield``.
    """

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._thread = _ThreadState()
        self._n_inside = 0
        # As the first thread in found them.
        self._user_limits: Limits = {}
        self._opencv_threads = 0
        self._limited_per_thread: set[LibController] = set()
        self._left_to_restore: Limits = {}

    def allowed(self) -> int:
        """Return how many threads the user's settings, and the process's share of CPUs, allow."""
        with self._lock:
            blas_limits = self._user_limits if self._n_inside else _get_limits()
        # A BLAS has read OMP_NUM_THREADS itself, and also knows of ``threadpool_limits``.
        limits = list(blas_limits.values()) or _limits_in_environment()
        return min([*limits, count_cpus()])

    def __enter__(self) -> None:
        thread = self._thread
        if not thread.depth:
            with self._lock:
                thread.lowered = self._lower()
        thread.depth += 1

    def __exit__(self, *exception: object) -> None:
        thread = self._thread
        if not thread.depth:  # The process was forked inside the block.
            return
        thread.depth -= 1
        if not thread.depth:
            with self._lock:
                self._restore(thread.lowered)

    def _lower(self) -> Limits:
        """Let a thread in. Return the limits that had to be lowered for it."""
        limits = _get_limits()
        lowered = {library: limit for library, limit in limits.items() if limit > 1}
        _set_limits(dict.fromkeys(lowered, 1))
        if self._n_inside:
            self._limited_per_thread.update(lowered)
        else:
            self._user_limits = limits
            self._opencv_threads = cv2.getNumThreads()
            # Setting 1 joins OpenCV's workers, and hangs in a forked process, which has none.
            if self._opencv_threads > 1:
                cv2.setNumThreads(0)
        self._n_inside += 1
        return lowered

    def _restore(self, lowered: Limits) -> None:
        """Let a thread out, and restore what no other thread depends on."""
        self._n_inside -= 1
        if self._n_inside:
            own = {one: n for one, n in lowered.items() if one in self._limited_per_thread}
            self._left_to_restore |= {one: n for one, n in lowered.items() if one not in own}
            _set_limits(own)
            return
        _set_limits(self._left_to_restore | lowered)
        self._left_to_restore = {}
        self._limited_per_thread = set()
        if self._opencv_threads > 1:
            cv2.setNumThreads(self._opencv_threads)


single_threaded = _SingleThreaded()

if hasattr(os, "register_at_fork"):
    # A child has none of its parent's other threads, so none of them would ever leave.
    os.register_at_fork(after_in_child=single_threaded._reset)
