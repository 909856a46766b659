"""Leaving out the checks that a step makes for a user, where a model calls its own fitted steps.

A step checks its parameters, and describes each item to report a wrong size early. A preset has
dozens of steps, and for one small image those checks took as long as the work.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_ARE_CHECKED = ContextVar("steps_are_checked", default=True)


def steps_are_checked() -> bool:
    """Tell whether a step should check its parameters and its items."""
    return _ARE_CHECKED.get()


@contextmanager
def unchecked_steps() -> Iterator[None]:
    """Trust the steps that this thread calls. Evaluation still raises for an unsuitable image."""
    token = _ARE_CHECKED.set(False)
    try:
        yield
    finally:
        _ARE_CHECKED.reset(token)
