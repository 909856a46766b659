"""The estimator that learns good parts, and flags and locates what is unlike them."""

import os
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import BoolArray, FloatArray, IntArray
from skl2emg._engine import (
    FLAG,
    IMAGE_RULES,
    NONE,
    POSITIVE,
    RUN_RULES,
    SEED,
    Estimator,
    Item,
    Rule,
    as_tuple,
    configured,
    draw_seed,
    one_of,
    several,
)
from skl2emg._features import NETWORK, NetworkFeatures, RawFeatureBank, load_network
from skl2emg._io import Source, as_sources
from skl2emg._models._defects._aspects import choose_factors, list_aspects
from skl2emg._models._defects._inspection import (
    Distances,
    Part,
    anomalies,
    batches,
    check_size,
    measure,
)
from skl2emg._models._defects._learning import Knowledge, Learner
from skl2emg._models._defects._maps import CellMap, Paint
from skl2emg._models._defects._thresholds import Thresholds
from skl2emg._models._outputs import prepare_outputs

_RATE = Rule(lambda value: POSITIVE.holds(value) and value < 1, "a number between 0 and 1")
_SCALE = Rule(
    lambda value: POSITIVE.holds(value) and value <= 1 and np.isclose(1 / value, round(1 / value)),
    "1, 1/2, 1/3 or another such fraction",
)
# As a share of a network's depth. Earlier layers know less, and later ones less of where.
_NETWORK_DEPTH = 0.75
# Seams between tiles look like defects, so tiles are as large as transformers are trained on.
_NETWORK_TILE = 518


class _Fitted(NamedTuple):
    """A detector's fitted state. One call replaces it whole, so no reader sees it half done."""

    bands: RawFeatureBank
    network: NetworkFeatures | None
    knowledge: Knowledge
    group_numbers: dict[Any, int]


class DefectDetector(OutlierMixin, Estimator):
    """Learn from good images alone, and flag and locate whatever is unlike them.

    Each patch of an image, at several scales, is compared with the nearest good patch. Thresholds
    come from training images that are held out in turn. See :ref:`defects`.

    Parameters
    ----------
    false_alarm_rate : float, default=0.05
        The share of good images to flag. It takes ``1 / false_alarm_rate - 1`` training images, or
        groups, to guarantee it. With fewer, the threshold is extrapolated.
    network : str or path, optional
        Also compare the features of a pretrained network, such as ``"facebook/dinov2-small"``: what
        `NetworkFeatures` takes as ``model``.
    scales : "auto", float or tuple of float, default="auto"
        The scales at which patches of 8 pixels are compared, such as ``(1/2, 1/4)``. ``"auto"``
        halves from 1 until a patch spans up to a quarter of a typical training image.
    position : "auto" or bool, default="auto"
        Whether a patch has to match one from about the same place, as on aligned parts. ``"auto"``
        tests that on the training images, at each scale.
    drop_outliers : bool, default=True
        Leave out training images that score far above the others. Turn it off if all are known to
        be good.
    max_side : int, optional
        Shrink larger images to this longest side first. Maps keep the image's own size.
    channel_order, channel_axis, intensity_range
        As in `RawFeatureBank`.
    random_state : int, RandomState or None, default=0
        Seeds the sample of good patches.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    offset_ : float
        Images whose `score_samples` is below this are flagged.
    pixel_threshold_ : float
        The least value of an anomaly map that `defect_masks` counts as part of a defect.
    held_out_scores_ : ndarray of shape (n_training_images,)
        The `score_samples` of each training image, without itself or its group.
    outliers_ : ndarray of int
        The training images that were left out, counted over all calls. Look at them.
    scales_ : tuple of float
        The scales in use.
    uses_position_ : bool
        Whether position counts at most of the scales.

    See Also
    --------
    skl2emg.plotting.plot_defects : Shows images with their maps and outlines.
    skl2emg.metrics.pixel_auroc, skl2emg.metrics.per_region_overlap : Judge the maps.
    TextureSegmenter : For when examples of the defects are marked.

    Examples
    --------
    >>> import numpy as np
    >>> from skl2emg import DefectDetector
    >>> images = np.random.default_rng(0).normal(0.5, 0.05, (22, 64, 96))
    >>> images[-1, 30, 20:50] -= 0.3  # A scratch.
    >>> detector = DefectDetector().fit(images[:20])
    >>> detector.predict(images[20:]).tolist()
    [1, -1]
    >>> [mask] = detector.defect_masks(images[-1:])
    >>> mask.shape, bool(mask[30, 35]), bool(mask[5, 90])
    ((64, 96), True, False)
    """

    _rules: ClassVar = {
        "false_alarm_rate": _RATE,
        "network": NETWORK | NONE,
        "scales": one_of("auto") | _SCALE | several(_SCALE),
        "position": one_of("auto") | FLAG,
        "drop_outliers": FLAG,
        "random_state": SEED,
        **IMAGE_RULES,
        **RUN_RULES,
    }

    def __init__(
        self,
        false_alarm_rate: float = 0.05,
        *,
        network: str | os.PathLike[str] | None = None,
        scales: str | float | Sequence[float] = "auto",
        position: str | bool = "auto",
        drop_outliers: bool = True,
        max_side: int | None = None,
        channel_order: str = "rgb",
        channel_axis: int | None = None,
        intensity_range: tuple[float, float] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.network = network
        self.scales = scales
        self.position = position
        self.drop_outliers = drop_outliers
        self.max_side = max_side
        self.channel_order = channel_order
        self.channel_axis = channel_axis
        self.intensity_range = intensity_range
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Learn what good images look like, and how much they vary.

        Parameters
        ----------
        X : list of images
            Good images, one or more: arrays, paths, PIL images or `MaskedImage` objects, of any
            sizes, at one magnification.
        y : None
            Ignored.
        groups : array-like of shape (n_images,), optional
            Images of one specimen, batch or video have the same label, and are held out together.

        Returns
        -------
        self
            The fitted detector.
        """
        sources = self._sources(X)
        return self._learn(self._start(sources), sources, groups)

    def partial_fit(
        self, X: Any, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Learn from more good images. If it is interrupted, the detector stays as it was.

        The first call settles the units, the scales, and whether colour counts.

        Parameters
        ----------
        X : list of images
            As in `fit`.
        y : None
            Ignored.
        groups : array-like of shape (n_images,), optional
            As in `fit`. A label may be one of an earlier call.

        Returns
        -------
        self
            The fitted detector.
        """
        sources = self._sources(X)
        fitted = self._fitted() if hasattr(self, "offset_") else self._start(sources)
        return self._learn(fitted, sources, groups)

    def score_samples(self, X: Any) -> FloatArray:
        """Return how ordinary each image is: minus the peak of its map, allowing for its size.

        Parameters
        ----------
        X : list of images
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_images,)
            Lower is stranger.
        """
        fitted = self._fitted()
        parts = self._parts(fitted, self._sources(X))
        by_batch = self._inspect(fitted, parts, Thresholds.score)
        scores = np.concatenate([of_batch for _, of_batch in by_batch])
        lacks_colour = np.array([part.lacks_colour for part in parts])
        return -fitted.knowledge.common_scores(scores, lacks_colour)

    def decision_function(self, X: Any) -> FloatArray:
        """Return ``score_samples(X) - offset_``.

        Parameters
        ----------
        X : list of images
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_images,)
            Negative for images with a defect.
        """
        check_is_fitted(self)
        offset = self.offset_
        return self.score_samples(X) - offset

    def predict(self, X: Any) -> IntArray:
        """Flag the images that have a defect.

        Parameters
        ----------
        X : list of images
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_images,)
            1 for a good image, and -1 for one with a defect.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(self, X: Any, y: ArrayLike | None = None, **fit_params: Any) -> IntArray:
        """Fit, and flag the training images by `held_out_scores_`, to find the bad ones among them.

        Parameters
        ----------
        X : list of images
            As in `fit`.
        y : None
            Ignored.
        **fit_params
            ``groups``, as in `fit`.

        Returns
        -------
        ndarray of shape (n_images,)
            As in `predict`.
        """
        self.fit(X, **fit_params)
        return np.where(self.held_out_scores_ < self.offset_, -1, 1)

    def anomaly_maps(self, X: Any, *, out: Any = None) -> list[FloatArray]:
        """Return how strange each pixel is. Ordinary pixels are near 1.

        Parameters
        ----------
        X : list of images
            As in `fit`.
        out : list of arrays, optional
            An array to fill for each image, such as a memory map.

        Returns
        -------
        list of float32 arrays of shape (height, width)
            Higher where stranger, and NaN where an image has no data.
        """
        examples = np.array([0.5, np.nan], np.float32)
        return self._paint(X, lambda _, cells: cells, out, examples)

    def defect_masks(self, X: Any, *, out: Any = None) -> list[BoolArray]:
        """Return the pixels of each image's defects. An image that `predict` passes has none.

        A defect is a connected area above `pixel_threshold_` whose peak gets the image flagged.
        It is outlined at half the height of that peak.

        Parameters
        ----------
        X : list of images
            As in `fit`.
        out : list of arrays, optional
            An array to fill for each image, such as a memory map.

        Returns
        -------
        list of bool arrays of shape (height, width)
            True on defects.
        """
        return self._paint(X, Thresholds.defects, out, np.array([True, False]))

    def _sources(self, X: Any) -> list[Source]:
        self._validate()
        return as_sources(X, self.channel_order, self.channel_axis)

    def _start(self, sources: Sequence[Source]) -> _Fitted:
        """Settle how images are read, and which of their aspects are inspected."""
        settings = {name: getattr(self, name) for name in IMAGE_RULES}
        bands = RawFeatureBank("bands", **settings).fit(sources)
        network = None
        if self.network is not None:
            layer = round(_NETWORK_DEPTH * (len(load_network(self.network).layers) - 1))
            network = NetworkFeatures(
                self.network, layers=layer, size=None, tile_size=_NETWORK_TILE, **settings
            )
            network.fit(sources)
        if isinstance(self.scales, str):
            levels = [item.describe()[0] for item in bands.transform(sources)]
            factors = choose_factors([level.description.grid.shape for level in levels])
        else:
            factors = sorted({round(1 / scale) for scale in as_tuple(self.scales)})
        mostly_grey = 2 * sum(self._are_grey(sources)) >= len(sources)
        aspects = list_aspects(factors, 1 if mostly_grey else bands.n_bands_, network is not None)
        return _Fitted(bands, network, Knowledge(aspects), {})

    def _are_grey(self, sources: Sequence[Source]) -> list[bool]:
        return self._executor().apply(lambda source: source.is_grey(), sources)

    def _parts(self, fitted: _Fitted, sources: Sequence[Source]) -> list[Part]:
        aspects = fitted.knowledge.aspects
        lack_colour = [False] * len(sources)
        if any(aspect.kind == "colour" for aspect in aspects):
            lack_colour = self._are_grey(sources)
        network_maps: Sequence[Item | None] = [None] * len(sources)
        if fitted.network is not None:
            network = configured(copy(fitted.network), self._run_settings())
            network_maps = network.transform(sources)
        parts = list(map(Part, sources, fitted.bands.transform(sources), network_maps, lack_colour))
        for part in parts:
            check_size(part, aspects[0])
        return parts

    def _learn(self, fitted: _Fitted, sources: Sequence[Source], groups: ArrayLike | None) -> Self:
        n_before = len(fitted.knowledge.history.groups)
        group_numbers = dict(fitted.group_numbers)
        numbers = _number_groups(groups, range(n_before, n_before + len(sources)), group_numbers)
        learner = Learner(
            self._executor(),
            self.false_alarm_rate,
            self.position,
            self.drop_outliers,
            draw_seed(self.random_state),
        )
        knowledge = learner.learn(fitted.knowledge, self._parts(fitted, sources), numbers)
        factors = {aspect.factor for aspect in knowledge.aspects if aspect.kind != "network"}
        by_position = [references.uses_position for references in knowledge.references]
        # One update, so that an interruption leaves either the old detector or the new one.
        self.__dict__.update(
            _state=(fitted.bands, fitted.network, knowledge.state(), group_numbers),
            offset_=-knowledge.thresholds[0].image,
            pixel_threshold_=knowledge.thresholds[0].pixel,
            held_out_scores_=-knowledge.held_out_scores(),
            outliers_=np.flatnonzero(knowledge.history.left_out),
            scales_=tuple(1 / factor for factor in sorted(factors)),
            uses_position_=2 * sum(by_position) > len(by_position),
        )
        return self

    def _fitted(self) -> _Fitted:
        check_is_fitted(self)
        attributes = vars(self).copy()
        bands, network, state, group_numbers = attributes["_state"]
        knowledge = Knowledge.from_state(state)
        # Users may move the two thresholds. Those for images that lack colour move with them.
        image_shift = -attributes["offset_"] - knowledge.thresholds[0].image
        pixel_shift = attributes["pixel_threshold_"] - knowledge.thresholds[0].pixel
        thresholds = [
            one._replace(image=one.image + image_shift, pixel=one.pixel + pixel_shift)
            for one in knowledge.thresholds
        ]
        return _Fitted(bands, network, knowledge._replace(thresholds=thresholds), group_numbers)

    def _inspect(
        self, fitted: _Fitted, parts: Sequence[Part], judge: Callable[[Thresholds, CellMap], Any]
    ) -> Iterator[tuple[slice, list[Any]]]:
        """Yield runs of the images, each with what ``judge`` makes of their maps."""
        executor = self._executor()
        known = fitted.knowledge

        def verdict(job: tuple[Part, Distances]) -> Any:
            part, distances = job
            cells = anomalies(distances, known.baselines, known.aspects, part.lacks_colour)
            return judge(known.thresholds[part.lacks_colour], cells)

        for run in batches(parts):
            distances = measure(executor, parts[run], known.aspects, known.references)
            yield run, executor.apply(verdict, zip(parts[run], distances))

    def _paint(
        self,
        X: Any,
        judge: Callable[[Thresholds, CellMap], CellMap],
        out: Any,
        examples: FloatArray | BoolArray,
    ) -> list[Any]:
        """Write a map of each image at its own size. The last example stands for no data."""
        fitted = self._fitted()
        parts = self._parts(fitted, self._sources(X))
        outs = prepare_outputs(out, [part.source for part in parts], (), examples)
        # The maps are on the CPU by now.
        executor = replace(self._executor(), device="cpu")
        for run, maps in self._inspect(fitted, parts, judge):
            items = [Item(part.bands.source, (Paint(one),)) for part, one in zip(parts[run], maps)]
            executor.map_into(items, outs[run], fill=examples[-1])
        return outs


def _number_groups(groups: ArrayLike | None, images: range, known: dict[Any, int]) -> IntArray:
    """Number each image's group by its first image. New labels are added to those known."""
    if groups is None:
        return np.array(images)
    labels = np.asarray(groups)
    if labels.shape != (len(images),):
        raise ValueError(
            f"groups must have one label for each of the {len(images)} images; got the shape "
            f"{labels.shape}."
        )
    return np.array([known.setdefault(*pair) for pair in zip(labels.tolist(), images)])
