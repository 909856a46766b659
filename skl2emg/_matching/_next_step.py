"""Refusing a Pipeline that gives a kernel in place of distances, or distances for a kernel.

Both are matrices of numbers that are not negative, so scikit-learn accepts either, and nearest
neighbours then pick the farthest. It tells a step nothing of its Pipeline, so the Pipeline is found
among the callers. That only ever raises an error: no result depends on who calls.
"""

import inspect
from collections.abc import Iterator
from typing import Any

from sklearn.pipeline import Pipeline

# For each kind of matrix, the settings by which scikit-learn's estimators ask for it.
_ASKS_FOR_KERNEL = (("kernel", "precomputed"), ("affinity", "precomputed"))
_ASKS_FOR_DISTANCES = (
    ("metric", "precomputed"),
    ("dissimilarity", "precomputed"),
    ("affinity", "precomputed_nearest_neighbors"),
)


def _calling_pipelines() -> Iterator[Pipeline]:
    """Yield the Pipelines whose methods are running, from the innermost."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__") == Pipeline.__module__:
            caller = frame.f_locals.get("self")
            if isinstance(caller, Pipeline):
                yield caller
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
    """Return the estimator that a running Pipeline will give the step's output to, or None."""
    for pipeline in _calling_pipelines():
        steps = _steps(pipeline)
        for one, following in zip(steps, [*steps[1:], None]):
            if one is step and following is not None:
                return _unwrapped(following)
            if one is step:
                step = pipeline  # Its output is this Pipeline's.
    return None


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
