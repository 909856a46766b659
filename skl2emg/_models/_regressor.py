"""Numbers from images."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length

from skl2emg._compute import FloatArray
from skl2emg._engine import POSITIVE, one_of, with_shared_parameters
from skl2emg._io import Source
from skl2emg._models._blending import Contest, default_choice
from skl2emg._models._feature_sets import GAUSSIAN_PLAN, Blend, fixed_scale_first
from skl2emg._models._preset import Preset
from skl2emg._models._ridge import Problem
from skl2emg._models._samples import check_groups, check_weights, fit_where_weighted
from skl2emg._models._training import MAX_ROWS, TrainingSet

# From targets that images determine to those that are mostly noise. The default comes first.
_ALPHAS = (0.01, 0.001, 0.05, 0.25, 1.0)
# Landmarks are drawn evenly from so many ranges of the target, so that rare values have some.
_N_STRATA = 10


class _HeldOutErrors:
    """Judges held-out predictions by their likelihood under Gaussian noise."""

    def __init__(self, problem: Problem) -> None:
        self._targets = problem.targets
        self._shares = problem.weights / problem.weights.sum()
        self._n_effective = 1 / (self._shares @ self._shares)

    @property
    def can_judge(self) -> bool:
        # From one image, every blend predicts that image's target.
        return bool(self._n_effective > 2.5)

    def log_likelihood(self, held_out: FloatArray) -> float:
        # Each target has its own noise, so its units do not matter.
        variances = self._shares @ (held_out - self._targets) ** 2
        logs = np.log(np.maximum(variances, np.finfo(float).tiny))
        return float(-self._n_effective * logs.mean() / 2)


@with_shared_parameters
class SREMDRegressor(MultiOutputMixin, RegressorMixin, Preset):
    """Predict one or more numbers from each image, such as a grain size or a degree of damage.

    The model measures the texture of each image as `SREMDClassifier` does, which gives several
    kernels: measures of how similar two images are. It fits ridge regression on a weighted sum of
    the kernels, called a blend. The blend and the strength of the regularisation are chosen on
    held-out training images. All images should be at one magnification.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The strength of the regularisation, on a scale where the similarity of an image to itself is
        1. ``"auto"`` learns a value from 0.001 to 1.
    network : str or path, optional
        A pretrained network, such as ``"facebook/dinov2-small"``, whose features are used beside
        the built-in ones. ``blend`` then applies only to the built-in features. It needs the
        ``networks`` extra; see :ref:`networks`.
    blend : str, default="auto"
        How to weigh the kinds of descriptor, by the names in `SREMDClassifier`. ``"auto"`` averages
        the blends by how well they predict. It starts from ``"fixed-scale"``, because many
        quantities change with magnification.
    max_side : int or None, default=512
        Limits the cost of large images. All images are shrunk by one common factor, which brings
        the longest side of the median training image within this many pixels. An image that still
        has more than four times the area of such a square is sampled by nine windows. None uses
        every image whole, at its own size.
    channel_order, channel_axis, intensity_range
        See :doc:`/guide/inputs`.
    random_state : int, RandomState or None, default=0
        Seeds the random samples of images and of patches.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    held_out_prediction_ : array of shape (n_training,) or (n_training, n_targets)
        The prediction for each training image, from a regression that left out that image or its
        group. Compare it with y to estimate the error on new images.
    alpha_ : float
        The strength of the regularisation in use.
    blend_ : str
        The name of the blend with the largest share. If it needs colour, grey images get another.
    weights_ : dict of float
        The weight of each kernel, by name.
    pipelines_ : dict of Pipeline
        The fitted steps that compute the features of each kernel, by name.
    n_bands_ : int
        The number of bands of the training images.
    zoom_ : float
        The factor by which every image is shrunk, because of ``max_side``.

    See Also
    --------
    ImageVectorizer : Gives features for any other regressor.
    SREMDClassifier : Predicts classes from the same features.

    Examples
    --------
    Learn the grain size of random fields, and check R² on ten new ones.

    >>> import numpy as np
    >>> from scipy.ndimage import gaussian_filter
    >>> from skl2emg import SREMDRegressor
    >>> rng = np.random.default_rng(0)
    >>> sizes = rng.uniform(1, 3, 40)
    >>> fields = [gaussian_filter(rng.random((64, 64)), size) for size in sizes]
    >>> model = SREMDRegressor().fit(fields[:30], sizes[:30])
    >>> model.score(fields[30:], sizes[30:]) > 0.9
    True
    """

    _plan = GAUSSIAN_PLAN
    _rules: ClassVar = {
        "alpha": POSITIVE | one_of("auto"),
        "blend": one_of("auto", *GAUSSIAN_PLAN.blends),
    }

    held_out_prediction_: FloatArray

    def __init__(
        self,
        *,
        alpha: float | str = "auto",
        network: str | os.PathLike[str] | None = None,
        blend: str = "auto",
        max_side: int | None = 512,
        channel_order: str = "rgb",
        channel_axis: int | None = None,
        intensity_range: tuple[float, float] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.alpha = alpha
        self.network = network
        self.blend = blend
        self.max_side = max_side
        self.channel_order = channel_order
        self.channel_axis = channel_axis
        self.intensity_range = intensity_range
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn to predict numbers from images.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).
        y : array of shape (n_images,) or (n_images, n_targets)
            The numbers to predict, in any units.
        sample_weight : array of shape (n_images,), optional
            The weight of each image's squared error. An image of weight 0 is left out.
        groups : array of shape (n_images,), optional
            The specimen, slide or scene that each image came from. Give it when several images come
            from one. Whole groups are then held out to choose ``alpha_`` and the blend, and to
            compute ``held_out_prediction_``.

        Returns
        -------
        self
            The fitted regressor.
        """
        fitted = self._unfitted_copy()
        sources = self._sources(X)
        if y is None:
            raise ValueError("SREMDRegressor requires y to be passed, but the target y is None.")
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        check_consistent_length(sources, y)
        weights = check_weights(sample_weight, len(sources))
        problem = Problem(y.reshape(len(y), -1), weights, check_groups(groups, weights))
        held_out = fit_where_weighted(fitted._fit, fitted._evaluate, sources, problem)
        fitted.held_out_prediction_ = held_out.reshape(y.shape)
        self.__dict__.update(vars(fitted))
        return self

    def _fit(self, sources: Sequence[Source], problem: Problem) -> FloatArray:
        """Fit on images of positive weight, and return their held-out predictions."""
        plan = self._chosen_plan(sources)
        first_target = problem.targets[:, 0]
        edges = np.linspace(first_target.min(), first_target.max(), _N_STRATA, endpoint=False)
        training, order = self._training_set(plan, sources, np.digitize(first_target, edges))
        problem = problem.take(order)

        blends = fixed_scale_first(plan.blends)
        # A noisy number says less than a label, so more images are needed to tell blends apart.
        contest = Contest(training, problem, _HeldOutErrors, MAX_ROWS)
        self.alpha_ = self._best_alpha(contest, training, blends)
        fits = contest.fit(blends, self.alpha_)
        heads = [training.head(choice, fit.dual, fit.intercept) for choice, fit in fits]
        self._keep(training, heads, order)
        return self._by_own_head([fit.held_out for _, fit in fits], training, order)

    def _best_alpha(
        self, contest: Contest, training: TrainingSet, blends: Mapping[str, Blend]
    ) -> float:
        if not isinstance(self.alpha, str):
            return self.alpha
        default = default_choice(training, blends)
        shares = contest.shares([default._replace(alpha=alpha) for alpha in _ALPHAS])
        return float(np.exp(shares @ np.log(_ALPHAS)))

    def predict(self, X: Any) -> FloatArray:
        """Predict the numbers of each image.

        Parameters
        ----------
        X : list of images
            Arrays, file paths, PIL images or `MaskedImage` objects, of any sizes. An array has the
            shape (height, width) or (height, width, n_bands).

        Returns
        -------
        array of shape (n_images,) or (n_images, n_targets)
            The predictions, with the same columns and units as y had in `fit`.
        """
        values = self._evaluate(X)
        return values.reshape(len(values), *self.held_out_prediction_.shape[1:])
