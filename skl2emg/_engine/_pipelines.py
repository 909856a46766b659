"""Fitting and evaluating several pipelines on the same images, which are read once for all.

The pipelines should have the same settings for running. The first one's count.
"""

from collections.abc import Sequence
from typing import Any

from sklearn.pipeline import Pipeline

from skl2emg._engine._checking import unchecked_steps
from skl2emg._engine._estimators import DescriptorLearner, ReducingStep, fit_together


class _Progress:
    """One pipeline, part of the way through."""

    def __init__(self, pipeline: Pipeline, images: Sequence[Any]) -> None:
        self.steps = [step for _, step in pipeline.steps]
        """Those that are still to come."""
        self.X = images
        self.next_is_fitted = False

    def advance(self, output: Any) -> None:
        """Pass the next step, which gave this output."""
        self.steps.pop(0)
        self.X = output
        self.next_is_fitted = False


def _reduce_together(progresses: Sequence[_Progress]) -> None:
    """Pass each pipeline's next step, which reduces images, in one pass over them."""
    if not progresses:
        return
    with unchecked_steps():
        plans = [progress.steps[0]._plan_transform(progress.X) for progress in progresses]
    executor = progresses[0].steps[0]._executor_for(progresses[0].X)
    for progress, output in zip(progresses, executor.carry_out(plans)):
        progress.advance(output)


def transform_pipelines(pipelines: Sequence[Pipeline], images: Sequence[Any]) -> list[Any]:
    """Return the output of each of a model's own fitted pipelines, for the same images."""
    progresses = [_Progress(pipeline, images) for pipeline in pipelines]
    while any(progress.steps for progress in progresses):
        # Each goes as far as it can alone, and they take the costly step together.
        with unchecked_steps():
            for progress in progresses:
                while progress.steps and not isinstance(progress.steps[0], ReducingStep):
                    progress.advance(progress.steps[0].transform(progress.X))
        _reduce_together([progress for progress in progresses if progress.steps])
    return [progress.X for progress in progresses]


def _fit_lazy_steps(progress: _Progress) -> None:
    """Fit and pass steps, until one has to sample the images or to reduce them."""
    while progress.steps:
        step = progress.steps[0]
        if not progress.next_is_fitted:
            if isinstance(step, DescriptorLearner):
                return
            step.fit(progress.X)
            progress.next_is_fitted = True
        if len(progress.steps) == 1:
            progress.advance(None)  # Nothing needs the last step's output.
        elif isinstance(step, ReducingStep):
            return
        else:
            progress.advance(step.transform(progress.X))


def fit_pipelines(pipelines: Sequence[Pipeline], images: Sequence[Any]) -> None:
    """Fit pipelines of this package's steps, none of which needs labels, on the same images."""
    waiting = [_Progress(pipeline, images) for pipeline in pipelines]
    while waiting:
        for progress in waiting:
            _fit_lazy_steps(progress)
        waiting = [progress for progress in waiting if progress.steps]
        learning = [progress for progress in waiting if not progress.next_is_fitted]
        if learning:
            fit_together([one.steps[0] for one in learning], [one.X for one in learning])
            for progress in learning:
                progress.next_is_fitted = True
        else:
            _reduce_together(waiting)
