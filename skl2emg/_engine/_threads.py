"""Holding BLAS and OpenCV at one thread while the package runs its own."""

import os
import threading
from functools import cache
from typing import Any

import cv2
import joblib
from threadpoolctl import ThreadpoolController


@cache
def _blas() -> list[Any]:
    # OpenCV 4 brings a BLAS that was built without threads, and says nothing of the user.
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [one for one in libraries if getattr(one, "threading_layer", None) != "disabled"]


@cache
def _no_library() -> Any:
    return ThreadpoolController().select(user_api=[])


def _set_blas(counts: list[int]) -> None:
    # threadpoolctl lets other threads set limits again only when a ``with`` block ends.
    with _no_library().limit():
        for library, count in zip(_blas(), counts):
            library.set_num_threads(count)


class _SingleThreaded:
    """A context that any number of threads may be in. The last to leave restores the settings."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._lock, self._depth = threading.RLock(), 0

    def allowed(self) -> int:
        """Return the number of threads that the user's settings allow."""
        with self._lock:
            if not self._depth:
                self._counts = [library.num_threads for library in _blas()]
            return min(self._counts) if self._counts else joblib.cpu_count()

    def __enter__(self) -> None:
        with self._lock:
            if not self._depth:
                self.allowed()  # This notes the counts to restore.
                self._opencv = cv2.getNumThreads()
                _set_blas([1] * len(self._counts))
                # Setting 1 joins OpenCV's workers, and hangs in a forked process, which has none.
                if self._opencv > 1:
                    cv2.setNumThreads(0)
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth = max(self._depth - 1, 0)
            if not self._depth:
                _set_blas(self._counts)
                if self._opencv > 1:
                    cv2.setNumThreads(self._opencv)


single_threaded = _SingleThreaded()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_threaded._reset)
