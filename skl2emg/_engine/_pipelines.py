"""Fitting and evaluating several pipelines on the same images."""

from collections.abc import Sequence
from typing import Any

from sklearn.pipeline import Pipeline


def fit_pipelines(pipelines: Sequence[Pipeline], images: Sequence[Any]) -> None:
    """Fit pipelines of this package's steps on the same images."""
    for pipeline in pipelines:
        pipeline.fit(images)


def transform_pipelines(pipelines: Sequence[Pipeline], images: Sequence[Any]) -> list[Any]:
    """Return each pipeline's output for the same images."""
    return [pipeline.transform(images) for pipeline in pipelines]
