"""Numbers from images."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length

from skl2emg._compute import FloatArray
from skl2emg._engine import POSITIVE, one_of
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


class SREMDRegressor(MultiOutputMixin, RegressorMixin, Preset):
    """Predict one or several numbers from each image, such as a grain size or a degree of damage.

    It sees images as `SREMDClassifier` does, and fits ridge regression on a blend of their kernels.
    Held-out training images choose the ridge and the blend.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The ridge, for a kernel with a unit diagonal. ``"auto"`` learns one from 0.001 to 1.
    network : str or path, optional
        A pretrained network, such as ``"facebook/dinov2-small"``, whose Gaussians join the blend.
        ``blend`` then names only the hand-made part. See :ref:`networks`.
    blend : str, default="auto"
        As in `SREMDClassifier`. ``"auto"`` starts from ``"fixed-scale"``, because many quantities
        change with magnification.
    max_side : int or None, default=512
        As in `SREMDClassifier`.
    channel_order, channel_axis, intensity_range
        As in `RawFeatureBank`.
    random_state : int, RandomState or None, default=0
        Seeds the samples.
    n_jobs, memory, verbose, device
        See :ref:`running`.

    Attributes
    ----------
    held_out_prediction_ : array of the shape of y
        Each training image's prediction, from a regression without it or its group.
    alpha_ : float
        The ridge that is used.
    blend_, weights_, pipelines_, zoom_, n_bands_
        As in `SREMDClassifier`.

    See Also
    --------
    ImageVectorizer : Features for any other regressor.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.ndimage import gaussian_filter
    >>> from skl2emg import SREMDRegressor
    >>> rng = np.random.default_rng(0)
    >>> sizes = rng.uniform(1, 3, 40)
    >>> fields = [gaussian_filter(rng.random((64, 64)), size) for size in sizes]
    >>> SREMDRegressor().fit(fields[:30], sizes[:30]).score(fields[30:], sizes[30:]) > 0.9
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
            Arrays, paths, PIL images or `MaskedImage` objects: grey, colour or multi-band.
        y : array of shape (n_images,) or (n_images, n_targets)
            The numbers, in any units.
        sample_weight : array of shape (n_images,), optional
            The weight of each image's squared error. An image of weight 0 is left out.
        groups : array of shape (n_images,), optional
            Which part, slide or scene each image came from. The choice of the ridge and the blend,
            and ``held_out_prediction_``, then hold out whole groups.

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
        """Return the numbers of each image.

        Parameters
        ----------
        X : list of images
            As in `fit`.

        Returns
        -------
        array of shape (n_images,) or (n_images, n_targets)
            As y was in `fit`.
        """
        values = self._evaluate(X)
        return values.reshape(len(values), *self.held_out_prediction_.shape[1:])
