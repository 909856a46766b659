"""Finding the estimator that a kernel or a matrix of distances is given to.

Both are matrices of numbers that are not negative, so scikit-learn accepts either, and nearest
neighbours then pick the farthest. Classifiers and one-class SVMs also need kernels of their own.
scikit-learn tells a step nothing of its Pipeline, so that is found among the callers.
"""

import inspect
from collections.abc import Iterator
from typing import Any

from sklearn.base import ClassifierMixin
from sklearn.linear_model import SGDOneClassSVM
from sklearn.pipeline import Pipeline
from sklearn.svm import OneClassSVM

# For each kind of matrix, the settings by which scikit-learn's estimators ask for it.
_ASKS_FOR_KERNEL = (("kernel", "precomputed"), ("affinity", "precomputed"))
_ASKS_FOR_DISTANCES = (
    ("metric", "precomputed"),
    ("dissimilarity", "precomputed"),
    ("affinity", "precomputed_nearest_neighbors"),
)


def _calling_estimators() -> Iterator[Any]:
    """Yield scikit-learn's objects whose methods are running, from the innermost."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("sklearn."):
            yield frame.f_locals.get("self")
        frame = frame.f_back


def _steps(pipeline: Pipeline) -> list[Any]:
    return [step for _, step in pipeline.steps if step not in (None, "passthrough")]


def _unwrapped(step: Any) -> Any:
    """Return the estimator that first sees the input of a Pipeline, a search or the like."""
    if isinstance(step, Pipeline):
        return _unwrapped(next(iter(_steps(step)), None))
    inner = getattr(step, "estimator", None)
    return step if inner is None else _unwrapped(inner)


def _next_step(step: Any) -> Any:
    """Return the estimator that will get the step's output, or None if none is running."""
    for caller in _calling_estimators():
        if getattr(caller, "kernel", None) is step:
            return caller
        if not isinstance(caller, Pipeline):
            continue
        steps = _steps(caller)
        for one, following in zip(steps, [*steps[1:], None]):
            # A Pipeline with a memory fits clones of its steps.
            if one is step or (caller.memory is not None and type(one) is type(step)):
                if following is not None:
                    return _unwrapped(following)
                step = caller  # Its output is this Pipeline's.
    return None


def next_is_one_class(step: Any) -> bool:
    """Tell whether a step's output goes to a one-class SVM."""
    return isinstance(_next_step(step), OneClassSVM | SGDOneClassSVM)


def next_is_classifier(step: Any) -> bool:
    """Tell whether a step's output goes to a classifier."""
    return isinstance(_next_step(step), ClassifierMixin)


def _asks(estimator: Any, settings: tuple[tuple[str, str], ...]) -> bool:
    return any(str(getattr(estimator, name, None)) == value for name, value in settings)


def check_next_takes_kernel(step: Any) -> None:
    """Raise if a step that gives a kernel comes before one that expects distances."""
    following = _next_step(step)
    if _asks(following, _ASKS_FOR_DISTANCES):
        raise ValueError(
            f"{type(following).__name__} expects distances, but {type(step).__name__} gives "
            "similarities, so the farthest would count as the nearest. Put MixtureDistance "
            "directly before it."
        )


def check_next_takes_distances(step: Any) -> None:
    """Raise if a step that gives distances comes before one that expects a kernel."""
    following = _next_step(step)
    if _asks(following, _ASKS_FOR_KERNEL):
        raise ValueError(
            f"{type(following).__name__} expects a kernel, but {type(step).__name__} gives "
            "distances. Put ExponentialKernel between them, or use SREMDKernel."
        )
