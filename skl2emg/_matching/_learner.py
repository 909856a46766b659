"""Learning the ground distance of SR-EMD."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import Array, BoolArray, FloatArray, IntArray
from skl2emg._engine import (
    POSITIVE,
    RUN_RULES,
    SEED,
    ItemList,
    ListStep,
    between,
    check_fits,
    draw_seed,
    integer,
    one_of,
    single_threaded,
    with_shared_parameters,
)
from skl2emg._matching._distance import DEFAULT_LAM
from skl2emg._matching._index import Comparison, MixtureIndex
from skl2emg._matching._learning import PairObjective, descend
from skl2emg._matching._ranking import Lists, lists_of_labels, lists_of_pairs
from skl2emg._matching._sets import digest
from skl2emg._mixtures import as_mixtures
from skl2emg._numerics import Mapper
from skl2emg.geometry import GroundDistance

# Each of this many parts of the images is held out in turn, to judge what the others teach.
_N_FOLDS = 3
# A gain on held-out images counts once it is this many standard errors above 0.
_MIN_STANDARD_ERRORS = 2.0
# The loss compares each alike pair with every pair of its list, in five arrays of float64.
_BYTES_PER_COMPARISON = 40


class _Fold(NamedTuple):
    """Lists to learn from, and lists of other images that judge the result."""

    training: Lists
    held_out: Lists


def _sample_labels(y: Array, n_pairs: int, rng: np.random.Generator) -> tuple[Lists, list[_Fold]]:
    """Return lists of all the images, and the folds."""
    labels = np.unique(y, return_inverse=True)[1]
    sample = partial(lists_of_labels, labels, n_pairs=n_pairs, rng=rng)
    everything = sample(np.arange(len(y)))
    if not len(everything.pairs):
        raise ValueError(
            "Learning a metric needs at least two classes, and a class with at least two images."
        )
    # In order of class and two at a time, so that even small classes have alike pairs to judge.
    by_class = np.lexsort((rng.random(len(y)), labels))
    parts = np.arange(len(y)) // 2 % _N_FOLDS
    # Held-out images meet only each other: among images that were fitted, any query seems to gain.
    return everything, [
        _Fold(sample(by_class[parts != part]), sample(by_class[parts == part]))
        for part in range(_N_FOLDS)
    ]


def _sample_pairs(
    pairs: IntArray, similar: BoolArray, n_pairs: int, rng: np.random.Generator
) -> tuple[Lists, list[_Fold]]:
    """Return lists of all the given pairs, and the folds."""

    def sample(chosen: BoolArray) -> Lists:
        return lists_of_pairs(pairs[chosen], similar[chosen], n_pairs, rng)

    parts = rng.permutation(pairs.max() + 1)[pairs] % _N_FOLDS  # Of both images of each pair.
    # A pair judges the part of its first image, and teaches nothing to the part of either.
    folds = [
        _Fold(sample((parts != part).all(axis=1)), sample(parts[:, 0] == part))
        for part in range(_N_FOLDS)
    ]
    return lists_of_pairs(pairs, similar, n_pairs, rng), folds


def _check_pairs(pairs: Array, similar: Array, n_mixtures: int) -> tuple[IntArray, BoolArray]:
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise ValueError(f"pairs must be integers of shape (n_pairs, 2); got shape {pairs.shape}.")
    if similar.shape != (len(pairs),) or len(np.unique(similar > 0)) < 2:
        raise ValueError(
            f"similar must hold one True or False for each of the {len(pairs)} pairs, with at "
            "least one of each."
        )
    if pairs.min() < 0 or pairs.max() >= n_mixtures:
        raise ValueError(f"pairs must index the {n_mixtures} mixtures, from 0.")
    return pairs.astype(np.int64), similar > 0


@with_shared_parameters
class SREMDMetricLearner(ListStep):
    """Learn a ground distance that makes SR-EMD small within classes and large between them.

    SR-EMD compares two mixtures through a ground distance, which is the cost of moving weight
    between two components. This step tunes that cost to your labels. It takes a list of `Mixture`,
    and returns copies that carry the learned distance. A `SREMDKernel` or `MixtureDistance` after
    it then uses that distance.

    If learning does not clearly help on held-out images, the starting distance is kept.

    Parameters
    ----------
    ground : {"spd", "product"}, default="spd"
        What to learn. ``"spd"`` learns the matrix M of `~skl2emg.geometry.spd_distance`, starting
        from the identity. ``"product"`` learns the weight theta of
        `~skl2emg.geometry.product_distance`, starting from 0.4.
    lam
        See :doc:`/guide/kernels`.
    n_pairs : int, default=20
        The number of similar pairs, and also of dissimilar pairs, in each sampled ranking. With
        class labels, each image has one such ranking.
    alpha : float, default=1e-4
        The strength of a penalty on moving away from the starting distance. The move is measured in
        log M or in theta.
    max_iter : int, default=10
        The greatest number of rounds of learning.
    tol : float, default=1e-3
        Learning stops when a round lowers the loss by less than this share of it.
    random_state : int, RandomState or None, default=0
        Seeds the choice of pairs and of held-out images.
    n_jobs, memory, verbose
        See :ref:`running`.

    Attributes
    ----------
    metric_ : GroundDistance
        The learned distance. Read its ``matrix``, whose mean eigenvalue is 1, or its ``theta``.
    loss_curve_ : list of float
        The loss on all the training images, at the start and after each round. The loss is 1 minus
        a smoothed mean average precision, plus the penalty. The list has one entry if the starting
        distance was kept.

    See Also
    --------
    SREMDKernel, MixtureDistance : The steps that use the learned distance.

    Notes
    -----
    Each round first solves SR-EMD for the sampled pairs. It then holds those flows fixed, and takes
    quasi-Newton steps on the loss. This alternation follows the reference, but the loss is this
    package's own.

    Three-fold cross-validation finds the number of rounds after which held-out images rank best.
    That many rounds are then taken on all the images. No round is taken if the held-out images gain
    less than two standard errors, or if there are too few of them to tell.

    References
    ----------
    P. Li, Q. Wang and L. Zhang, "A Novel Earth Mover's Distance Methodology for Image Matching with
    Gaussian Mixture Models", ICCV 2013.

    Examples
    --------
    These classes differ in variance, and their means are noise. So theta, which is the weight of
    the covariances, rises.

    >>> from skl2emg import Mixture, SREMDMetricLearner
    >>> mixtures = [Mixture([1], [[m]], [[v]]) for m in range(12) for v in (1, 3)]
    >>> learner = SREMDMetricLearner("product").fit(mixtures, ["narrow", "wide"] * 12)
    >>> learner.metric_.theta > 0.9
    True
    """

    _rules: ClassVar = {
        "ground": one_of("spd", "product"),
        "lam": POSITIVE,
        "n_pairs": integer(1),
        "alpha": between(0, np.inf),
        "max_iter": integer(1),
        "tol": between(0, np.inf),
        "random_state": SEED,
        **RUN_RULES,
    }

    def __init__(
        self,
        ground: str = "spd",
        *,
        lam: float = DEFAULT_LAM,
        n_pairs: int = 20,
        alpha: float = 1e-4,
        max_iter: int = 10,
        tol: float = 1e-3,
        random_state: Any = 0,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
    ) -> None:
        self.ground = ground
        self.lam = lam
        self.n_pairs = n_pairs
        self.alpha = alpha
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose

    def _held_out_gains(self, index: MixtureIndex, fold: _Fold, mapper: Mapper) -> FloatArray:
        """Return each held-out list's gain in precision by round, as (max_iter + 1, n_lists)."""
        objective = PairObjective(index, fold.training, self.alpha)
        path, _ = descend(objective, self.max_iter, self.tol, mapper)
        judge = PairObjective(index, fold.held_out, self.alpha)
        precisions = np.array([judge.precisions(parameters, mapper) for parameters in path])
        # Once learning has stopped, further rounds change nothing.
        rounds = np.minimum(np.arange(self.max_iter + 1), len(path) - 1)
        return precisions[rounds] - precisions[0]

    def _count_useful_rounds(self, index: MixtureIndex, folds: list[_Fold], mapper: Mapper) -> int:
        """Return the rounds after which held-out images rank best, or 0 if they gain nothing."""
        # A standard error takes two lists.
        folds = [
            fold for fold in folds if len(fold.training.pairs) and len(fold.held_out.pairs) > 1
        ]
        if not folds:
            return 0
        gains = np.hstack([self._held_out_gains(index, fold, mapper) for fold in folds])
        errors = gains.std(axis=1, ddof=1) / np.sqrt(gains.shape[1])
        # The start scores exactly 0, and wins ties.
        return int(np.argmax(gains.mean(axis=1) - _MIN_STANDARD_ERRORS * errors))

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        *,
        pairs: ArrayLike | None = None,
        similar: ArrayLike | None = None,
    ) -> Self:
        """Learn the ground distance from class labels, or from pairs that are marked as alike.

        Parameters
        ----------
        X : list of Mixture or fitted GaussianMixture
            One mixture for each image, as `MixtureExtractor` returns them.
        y : array of shape (n_mixtures,), optional
            The class of each mixture. Give either this, or ``pairs`` and ``similar``.
        pairs : array of int of shape (n_pairs, 2), optional
            Pairs of indices into X, to learn from in place of labels.
        similar : array of shape (n_pairs,), optional
            True or 1 where a pair is alike, and False, 0 or -1 where it is not.

        Returns
        -------
        self
            The fitted step.
        """
        self._validate()
        mixtures = as_mixtures(X)
        rng = np.random.default_rng(draw_seed(self.random_state))
        if pairs is not None:
            chosen, alike = _check_pairs(np.asarray(pairs), np.asarray(similar), len(mixtures))
            lists, folds = _sample_pairs(chosen, alike, self.n_pairs, rng)
        elif y is not None:
            check_consistent_length(mixtures, y)
            check_classification_targets(y)
            lists, folds = _sample_labels(column_or_1d(y), self.n_pairs, rng)
        else:
            raise ValueError("SREMDMetricLearner requires y to be passed, or pairs and similar.")
        n_lists, length, _ = lists.pairs.shape
        n_bytes = n_lists * length * (length // 2) * _BYTES_PER_COMPARISON
        check_fits(n_bytes, "Ranking the pairs", "Lower n_pairs.")
        executor = self._executor()

        def compute() -> tuple[GroundDistance, list[float]]:
            start = Comparison("sr-emd", GroundDistance(self.ground), self.lam)
            index = MixtureIndex(mixtures, start, mapper=executor.apply)
            with single_threaded:
                n_rounds = self._count_useful_rounds(index, folds, executor.apply)
                objective = PairObjective(index, lists, self.alpha)
                path, losses = descend(objective, n_rounds, self.tol, executor.apply)
                return objective.ground(path[-1]), losses

        key = digest(mixtures), lists, folds, self._fit_key()
        self.metric_, self.loss_curve_ = executor.cached(compute, [], key)
        self.n_mixture_features_ = mixtures[0].means.shape[1]
        return self

    def transform(self, X: Any) -> ItemList:
        """Attach the learned distance to mixtures, for the next step to use.

        Parameters
        ----------
        X : list of Mixture or fitted GaussianMixture
            One mixture for each image, as `MixtureExtractor` returns them.

        Returns
        -------
        list of Mixture
            Copies of the mixtures, whose ``metric`` is ``metric_``.
        """
        check_is_fitted(self)
        mixtures = as_mixtures(X, self.n_mixture_features_)
        return ItemList(replace(mixture, metric=self.metric_) for mixture in mixtures)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
