"""From a preset's plan and its training images to fitted pipelines."""

from collections.abc import Mapping, Sequence

import numpy as np

from skl2emg._engine import fit_pipelines
from skl2emg._models._descriptors import PipelineBuilder
from skl2emg._models._feature_sets import N_SCORED_VIEWS, FeatureSet, Plan, Survey
from skl2emg._models._fitted import FittedSet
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


def fit_steps(
    feature_sets: Mapping[str, FeatureSet],
    fitted: Mapping[str, FittedSet],
    frames: Sequence[Frame],
    n_images: int,
) -> None:
    """Fit the pipelines on the first images; those that need colour, on the first in colour."""
    has_grey = any(frame.is_grey for frame in frames[:n_images])
    apart = [name for name, one in feature_sets.items() if has_grey and one.needs_colour]
    together = [name for name in feature_sets if name not in apart]
    in_colour = [frame for frame in frames if not frame.is_grey]
    for names, candidates in ((together, frames), (apart, in_colour)):
        # One window of a huge field is as much as any other image gives.
        windows = [frame.windows[len(frame.windows) // 2] for frame in candidates[:n_images]]
        if names:
            fit_pipelines([fitted[name].pipeline for name in names], windows)
