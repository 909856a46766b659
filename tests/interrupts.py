"""Ctrl-C at many points of a call."""

import linecache
import sys
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import numpy as np

import skl2emg

PACKAGE = Path(skl2emg.__file__).parent


def _run(call, estimator, folders, stop):
    """Raise KeyboardInterrupt at a line of these folders. Return how many such lines ran."""
    count = 0

    def trace(frame, event, _):
        nonlocal count
        if not frame.f_code.co_filename.startswith(folders):
            return None
        count += event == "line"
        # Python cannot leave a with statement cleanly from a trace function.
        if event == "line" and count >= stop and not _at_with(frame):
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        with suppress(KeyboardInterrupt):
            call(estimator)
    finally:
        sys.settrace(previous)
    return count


def _at_with(frame):
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("with ")


def interrupted(estimator, call, folders=("_matching", "_models")):
    """Yield copies of an estimator whose call was stopped: at spread lines, and at the last few."""
    folders = tuple(str(PACKAGE / folder) for folder in folders)
    n_lines = _run(call, deepcopy(estimator), folders, np.inf)
    for stop in {*np.linspace(1, n_lines, 12).astype(int), *range(n_lines - 12, n_lines + 2)}:
        copy = deepcopy(estimator)
        _run(call, copy, folders, stop)
        yield copy
