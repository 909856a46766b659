"""What the presets share: from images to a training set of kernels, and to predictions."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import FloatArray, IntArray
from skl2emg._engine import (
    IMAGE_RULES,
    NONE,
    RUN_RULES,
    SEED,
    Estimator,
    draw_seed,
    held_batches,
    partly_held,
    single_threaded,
)
from skl2emg._features import NETWORK
from skl2emg._io import Source, as_sources, whole
from skl2emg._models._building import build, fit_and_describe, sets_for, take_survey
from skl2emg._models._descriptors import PipelineBuilder
from skl2emg._models._feature_sets import Plan
from skl2emg._models._fitted import Features, FittedSet, Head, describe, partition
from skl2emg._models._framing import Frame, Framing, keep_field_of_view, keep_magnification
from skl2emg._models._migration import migrated
from skl2emg._models._network_sets import with_network
from skl2emg._models._training import (
    IMAGES_AT_ONCE,
    TrainingSet,
    count_landmarks,
    count_views,
    take_turns,
)

Measure = Callable[[Head, Mapping[str, FittedSet], Features], FloatArray]
"""Computes one value or row for each image, from its features."""


class Preset(Estimator):
    """The base of the models that blend kernels of several feature sets."""

    network: str | os.PathLike[str] | None
    blend: str
    max_side: int | None
    channel_order: str
    channel_axis: int | None
    random_state: Any
    n_jobs: int | None

    _plan: ClassVar[Plan]
    _rules: ClassVar = {"network": NETWORK | NONE, **IMAGE_RULES, **RUN_RULES, "random_state": SEED}
    _defaults_of_older_releases: ClassVar = {"network": None}

    n_bands_: int
    _framing: Framing | None
    """None in models of the first two releases, which measure every image whole."""
    _sets: dict[str, FittedSet]
    _heads: list[Head]
    """The main head, and then one for grey images if that needs colour."""

    @property
    def blend_(self) -> str:
        return self._heads[0].blend

    @property
    def weights_(self) -> dict[str, float]:
        return self._heads[0].weights

    @property
    def pipelines_(self) -> dict[str, Pipeline]:
        return {name: self._sets[name].view(0) for name in self._heads[0].coefs}

    @property
    def zoom_(self) -> float:
        check_is_fitted(self)
        return 1.0 if self._framing is None else self._framing.zoom

    def _sources(self, X: Any) -> list[Source]:
        return as_sources(X, self.channel_order, self.channel_axis)

    def _unfitted_copy(self) -> Any:
        """Return a copy to fit, so that an error or Ctrl-C leaves this model as it was."""
        self._validate()
        return type(self)(**self.get_params(deep=False))

    def _chosen_plan(self, sources: Sequence[Source]) -> Plan:
        """Return the feature sets and the blends that the parameters ask for."""
        plan = self._plan
        if self.blend == "auto":
            return with_network(plan, self.network, sources)
        blend = plan.blends[self.blend]
        kept = {
            name: feature_set
            for name, feature_set in plan.feature_sets.items()
            if name in blend.weights or name == plan.always_measured
        }
        plan = plan._replace(feature_sets=kept, blends={self.blend: blend})
        return with_network(plan, self.network, sources)

    def _boxes(self, sources: Sequence[Source]) -> list[Source]:
        """Crop each image to its valid pixels."""
        sources = [source.for_bands(self.n_bands_) for source in sources]
        if not any(source.header.may_lack_data for source in sources):
            return sources
        return self._executor().apply(lambda source: source.cropped(), sources)

    def _frames(self, sources: Sequence[Source]) -> list[Frame]:
        if self._framing is None:
            return [Frame([source], [whole(source.header.shape)]) for source in sources]
        # Only a second head treats grey images apart.
        frame = partial(self._framing.frame, find_grey=len(self._heads) > 1)
        return self._executor().apply(frame, self._boxes(sources))

    def _training_set(
        self, plan: Plan, sources: Sequence[Source], strata: IntArray, *, all_images: bool = True
    ) -> tuple[TrainingSet, IntArray]:
        """Learn the framing and the pipelines, and describe the landmarks.

        Returns
        -------
        training : TrainingSet
            Without ``all_images``, it has only a sample of a large set.
        order : array of int
            The index among the sources of each of its images.
        """
        self.n_bands_ = max(source.header.n_bands for source in sources)
        seed = draw_seed(self.random_state)
        order = take_turns(strata, seed, sample=not all_images)
        boxes = self._boxes(partly_held([sources[index] for index in order], self.n_jobs))
        learn_framing = keep_magnification if plan.keeps_magnification else keep_field_of_view
        self._framing = framing = learn_framing(boxes, self.max_side, plan.patch_size)
        frames = self._executor().apply(partial(framing.frame, find_grey=self.n_bands_ == 3), boxes)

        # The colours of some classes would tell nothing but that the others were shot in grey.
        in_colour = order[[not frame.is_grey for frame in frames]]
        uses_colour = self.n_bands_ > 1 and bool(np.isin(strata, strata[in_colour]).all())
        n_bands = self.n_bands_ if uses_colour else 1
        may_meet_grey = n_bands == 3
        n_landmarks = count_landmarks(len(frames), n_heads=2 if may_meet_grey else 1)

        feature_sets = sets_for(plan, n_bands)
        builder = PipelineBuilder(self, max_side=framing.max_side, random_state=seed)
        survey = take_survey(plan, framing, frames, n_bands)
        n_views = min(count_views(len(frames)), plan.max_views)
        fitted = {name: build(one, builder, survey, n_views) for name, one in feature_sets.items()}
        executor = self._executor()
        described = fit_and_describe(feature_sets, fitted, frames, survey.n_images, executor)

        training = TrainingSet(
            feature_sets,
            fitted,
            frames,
            described,
            n_landmarks=n_landmarks,
            may_meet_grey=may_meet_grey,
            executor=executor,
        )
        return training, order

    def _keep(self, training: TrainingSet, heads: list[Head], order: IntArray) -> None:
        """Store the heads, and as much of the feature sets as they use."""
        # Only users read the dual coefficients, and they know the images in the order of X.
        as_given = np.argsort(order[: training.n_landmarks])
        self._heads = [replace(head, dual=head.dual[:, as_given]) for head in heads]
        views = max((one.views for one in training.feature_sets.values()), key=len)
        self.scales_ = views[: heads[0].n_views] or (1.0,)
        self._sets = {}
        for name, fitted in training.sets.items():
            users = [head for head in heads if name in head.coefs or name in head.compared]
            if users:
                self._sets[name] = fitted.first_views(max(head.n_views for head in users))

    def _head_numbers(self, frames: Sequence[Frame]) -> IntArray:
        """Return which head predicts each image."""
        return np.array([frame.is_grey for frame in frames]) * (len(self._heads) - 1)

    def _by_own_head(
        self, values: Sequence[FloatArray], training: TrainingSet, order: IntArray
    ) -> FloatArray:
        """Take each training image's row from its own head's values, in the order of X."""
        own = np.array(values)[self._head_numbers(training.frames), np.arange(len(order))]
        return own[np.argsort(order)]

    def _running_sets(self, names: Sequence[str]) -> dict[str, FittedSet]:
        """Return some feature sets, with this model's current settings for running."""
        sets = {name: self._sets[name] for name in names}
        return {
            name: replace(one, pipeline=self._running(one.pipeline)) for name, one in sets.items()
        }

    def _evaluate(
        self, X: Any, measure: Measure = Head.predict, *, for_typicality: bool = False
    ) -> FloatArray:
        """Measure each image with its own head, a batch at a time."""
        check_is_fitted(self)
        sources = self._sources(X)
        if self._framing is not None:
            # A last image that is too small should not be found only after all the others.
            for source in sources:
                if not source.header.may_lack_data:
                    self._framing.check_size(source)
        return np.concatenate(
            [
                self._evaluate_batch(batch, measure, for_typicality)
                for batch in held_batches(sources, self.n_jobs, IMAGES_AT_ONCE)
            ]
        )

    def _evaluate_batch(
        self, sources: Sequence[Source], measure: Measure, for_typicality: bool
    ) -> FloatArray:
        frames = self._frames(sources)
        numbers = self._head_numbers(frames)
        parts = []
        members = partition(numbers)
        for some in members:
            head = self._heads[numbers[some[0]]]
            sets = self._running_sets(head.compared if for_typicality else list(head.coefs))
            scored = {
                name: one.first_views(1 if for_typicality else len(head.coefs[name]))
                for name, one in sets.items()
            }
            features = describe(scored, [frames[index] for index in some], self._executor())
            with single_threaded:
                parts.append(measure(head, self._sets, features))
        return np.concatenate(parts)[np.argsort(np.concatenate(members))]

    def __getstate__(self) -> dict[str, Any]:
        # A saved model names only public classes.
        state = dict(super().__getstate__())
        if "_heads" in state:
            state["_framing"] = None if self._framing is None else vars(self._framing)
            state["_sets"] = {name: one.state() for name, one in self._sets.items()}
            state["_heads"] = [vars(head) for head in self._heads]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrated(state) if "pipelines_" in state else dict(state)
        if "_heads" in state:
            state["_framing"] = None if state["_framing"] is None else Framing(**state["_framing"])
            state["_sets"] = {name: FittedSet(**one) for name, one in state["_sets"].items()}
            state["_heads"] = [Head(**head) for head in state["_heads"]]
        super().__setstate__(state)
