"""From a preset's plan and its training images to fitted pipelines."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from skl2emg._engine import Executor, fit_pipelines
from skl2emg._mixtures import DeferredPCA, can_defer_pca
from skl2emg._models._descriptors import PipelineBuilder
from skl2emg._models._feature_sets import N_SCORED_VIEWS, FeatureSet, Plan, Survey
from skl2emg._models._fitted import Features, FittedSet, as_features, transform_views
from skl2emg._models._framing import Frame, Framing


def sets_for(plan: Plan, n_bands: int) -> dict[str, FeatureSet]:
    """Return the feature sets that a model of images with so many bands needs."""

    def is_needed(feature_set: FeatureSet) -> bool:
        if n_bands == 1:
            return not feature_set.needs_colour
        # Only a model of colour images has to take grey ones too.
        return n_bands == 3 or not feature_set.stands_in

    return {name: one for name, one in plan.feature_sets.items() if is_needed(one)}


def take_survey(plan: Plan, framing: Framing, frames: Sequence[Frame], n_bands: int) -> Survey:
    """Sum up the images that the pipelines will be fitted on, which are the first."""
    sample = frames[: plan.n_fitted_images]
    shapes = [framing.resized(frame.windows[0].header.shape) for frame in sample]
    return Survey(
        n_bands=n_bands,
        zoom=framing.zoom,
        shape=tuple(np.median(shapes, axis=0).tolist()),
        n_images=len(sample),
        keeps_magnification=plan.keeps_magnification,
    )


def build(
    feature_set: FeatureSet, builder: PipelineBuilder, survey: Survey, n_views: int
) -> FittedSet:
    """Return a feature set's pipeline, still to be fitted, with its views."""
    pipeline = builder.chain(*feature_set.steps(survey))
    scales = tuple(survey.zoom * view for view in feature_set.useful_views(survey)[:n_views])
    if scales:
        # The steps learn from the views that predictions use. Later, each view sets its own scale.
        pipeline[0].set_params(scales=scales[:N_SCORED_VIEWS])
    return FittedSet(pipeline, scales or (None,))


def _fit_by_sampling(pipelines: Sequence[Pipeline], frames: Sequence[Frame]) -> None:
    # One window of a huge field is as much as any other image gives.
    fit_pipelines(pipelines, [frame.windows[len(frame.windows) // 2] for frame in frames])


def _fit_deferred(
    step: DeferredPCA, fitted: FittedSet, views: list[Any], frames: Sequence[Frame]
) -> list[Any]:
    """Learn a PCA from the Gaussians of the views that predictions use, and project all views."""
    # Images count equally, and views by their numbers of patches.
    areas = [(scale or 1.0) ** 2 for scale in fitted.scales[:N_SCORED_VIEWS]]
    shares = [1 / len(frame.windows) for frame in frames for _ in frame.windows]
    step.fit_extractor(list(chain(*views[:N_SCORED_VIEWS])), np.outer(areas, shares).ravel())
    return [step.project(gaussians) for gaussians in views]


def fit_and_describe(
    feature_sets: Mapping[str, FeatureSet],
    fitted: Mapping[str, FittedSet],
    frames: Sequence[Frame],
    n_images: int,
    executor: Executor,
) -> Features:
    """Fit the pipelines on the first images, and describe those.

    Pipelines that need colour are fitted on the first images in colour.
    """
    first = frames[:n_images]
    has_grey = any(frame.is_grey for frame in first)
    apart = [name for name, one in feature_sets.items() if has_grey and one.needs_colour]
    in_colour = [frame for frame in frames if not frame.is_grey]
    _fit_by_sampling([fitted[name].pipeline for name in apart], in_colour[:n_images])

    together = {name: one.pipeline for name, one in fitted.items() if name not in apart}
    deferred = {
        name: DeferredPCA(one[-1]) for name, one in together.items() if can_defer_pca(one[-1])
    }
    _fit_by_sampling(
        [one[:-1] if name in deferred else one for name, one in together.items()], first
    )

    sets = dict(fitted)
    for name, step in deferred.items():
        steps = [*together[name].steps[:-1], ("deferred", step)]
        sets[name] = replace(fitted[name], pipeline=Pipeline(steps))
    outputs = transform_views(sets, first)
    for name, step in deferred.items():
        outputs[name] = _fit_deferred(step, fitted[name], outputs[name], first)
    return as_features(fitted, outputs, first, executor)
