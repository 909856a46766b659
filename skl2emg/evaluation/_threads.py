"""Holding BLAS and OpenCV at one thread while the package runs its own."""

import os
import threading
from functools import cache
from typing import Any

import cv2
import joblib
from threadpoolctl import ThreadpoolController


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _let_go() -> None:
    """Let other threads set limits. threadpoolctl reserves that until a ``with`` block ends."""
    with _blas().limit(limits=None):
        pass


class _SingleThreaded:
    """A context that any number of threads may be in. The last to leave restores the settings."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._lock, self._depth = threading.RLock(), 0

    def allowed(self) -> int:
        """Return the number of threads that the user's settings allow."""
        with self._lock:
            if self._depth:
                return self._allowed
            # OpenCV 4 brings a BLAS that was built without threads, and says nothing of the user.
            threaded = [one for one in _blas().info() if one.get("threading_layer") != "disabled"]
            counts = [library["num_threads"] for library in threaded]
            return min(counts) if counts else joblib.cpu_count()

    def __enter__(self) -> None:
        with self._lock:
            if not self._depth:
                self._allowed: int = self.allowed()
                self._opencv, self._limits = cv2.getNumThreads(), _blas().limit(limits=1)
                _let_go()
                # Setting 1 joins OpenCV's workers, and hangs in a forked process, which has none.
                if self._opencv > 1:
                    cv2.setNumThreads(0)
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth = max(self._depth - 1, 0)
            if not self._depth:
                self._limits.restore_original_limits()
                _let_go()
                if self._opencv > 1:
                    cv2.setNumThreads(self._opencv)


single_threaded = _SingleThreaded()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_threaded._reset)
