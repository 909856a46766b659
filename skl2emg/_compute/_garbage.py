"""Pausing the garbage collector while Numba compiles the package's loops.

Compiling makes millions of objects, and each full collection that they set off visits every loaded
library. That took a tenth of the time. Importing this module registers the listener.
"""

import gc

from numba.core import event


class _CollectorPause(event.Listener):
    """Numba calls this under its compiler's lock, also for each helper within a loop."""

    def __init__(self) -> None:
        self._paused_for: object = None

    def on_start(self, compiling: event.Event) -> None:
        dispatcher = compiling.data["dispatcher"]
        if gc.isenabled() and dispatcher.py_func.__module__.startswith("skl2emg."):
            self._paused_for = dispatcher
            gc.disable()

    def on_end(self, compiling: event.Event) -> None:
        if compiling.data["dispatcher"] is self._paused_for:
            self._paused_for = None
            gc.enable()


event.register("numba:compile", _CollectorPause())
