"""Learning the ground distance of SR-EMD."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import Array, BoolArray, IntArray
from skl2emg._engine import (
    POSITIVE,
    RUN_RULES,
    SEED,
    ItemList,
    ListStep,
    between,
    draw_seed,
    integer,
    one_of,
    single_threaded,
)
from skl2emg._matching._distance import DEFAULT_LAM
from skl2emg._matching._index import Comparison, MixtureIndex
from skl2emg._matching._learning import PairObjective, learn
from skl2emg._matching._sets import digest
from skl2emg._mixtures import as_mixtures
from skl2emg.geometry import GroundDistance


def _sample_pairs(y: Array, n_pairs: int, rng: np.random.Generator) -> tuple[IntArray, BoolArray]:
    """Give each item ``n_pairs`` partners from its own class, and as many from the others."""
    _, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(counts) < 2 or counts.max() < 2:
        raise ValueError(
            "Learning a metric needs at least two classes, and a class with at least two images."
        )
    # Sorted by class and seen as a ring, an item's class is one arc and the others are the rest.
    ring = np.argsort(labels, kind="stable")
    anchors = np.arange(len(y)).repeat(n_pairs)  # Places on the ring.
    anchor_labels = labels[ring[anchors]]
    arc_sizes = counts[anchor_labels]
    arc_starts = (counts.cumsum() - counts)[anchor_labels]

    steps_within = 1 + rng.integers(np.maximum(arc_sizes - 1, 1))  # Never back to the anchor.
    alike = arc_starts + (anchors - arc_starts + steps_within) % arc_sizes
    unlike = (arc_starts + arc_sizes + rng.integers(len(y) - arc_sizes)) % len(y)
    alike_pairs = np.column_stack([anchors, alike])[arc_sizes > 1]
    pairs = ring[np.concatenate([alike_pairs, np.column_stack([anchors, unlike])])]
    return pairs, labels[pairs[:, 0]] == labels[pairs[:, 1]]


def _check_pairs(pairs: Array, similar: Array, n_mixtures: int) -> tuple[IntArray, BoolArray]:
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise ValueError(f"pairs must be integers of shape (n_pairs, 2); got shape {pairs.shape}.")
    if similar.shape != (len(pairs),) or len(np.unique(similar > 0)) < 2:
        raise ValueError("similar needs one flag for each pair, and both kinds of pair.")
    if pairs.min() < 0 or pairs.max() >= n_mixtures:
        raise ValueError(f"pairs must index the {n_mixtures} mixtures, from 0.")
    return pairs.astype(np.int64), similar > 0


class SREMDMetricLearner(ListStep):
    """Learn M or theta, so that SR-EMD is small within classes and large between them.

    The output mixtures carry the learned metric, and the `SREMDKernel` or `MixtureDistance` after
    this step uses it. Learning alternates between solving the flows of the pairs and quasi-Newton
    steps on a logistic loss of their log-distances. If the starting metric already separates the
    pairs, it is kept.

    Parameters
    ----------
    ground : {"spd", "product"}, default="spd"
        Learn M, starting from the identity, or theta, starting from 0.4.
    lam : float, default=0.02
        As in `MixtureDistance`.
    n_pairs : int, default=10
        The partners of each kind that are drawn for each image.
    alpha : float, default=1e-3
        The weight of a penalty on moving away from the start, in log M or in theta.
    max_iter : int, default=10
        The most rounds.
    tol : float, default=1e-3
        Stop when a round lowers the loss by less than this share.
    random_state : int, RandomState or None, default=0
        Seeds the choice of pairs.
    n_jobs, memory, verbose
        See :ref:`running`.

    Attributes
    ----------
    metric_ : GroundDistance
        The result: see its ``matrix``, whose mean eigenvalue is 1, or its ``theta``.
    loss_curve_ : list of float
        The loss at the start and after each round.

    See Also
    --------
    SREMDKernel, MixtureDistance : The steps that use the metric.

    References
    ----------
    Li, Wang and Zhang, "A Novel Earth Mover's Distance Methodology for Image Matching with
    Gaussian Mixture Models", ICCV 2013. The alternation is theirs, and the loss is ours.

    Examples
    --------
    >>> from skl2emg import Mixture, SREMDMetricLearner
    >>> mixtures = [Mixture([1], [[m]], [[v]]) for m, v in [(0, 1), (4, 1), (0, 3), (4, 3)]]
    >>> learner = SREMDMetricLearner("product").fit(mixtures, ["narrow", "narrow", "wide", "wide"])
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
        n_pairs: int = 10,
        alpha: float = 1e-3,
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

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        *,
        pairs: ArrayLike | None = None,
        similar: ArrayLike | None = None,
    ) -> Self:
        """Learn from class labels, or from given pairs.

        Parameters
        ----------
        X : list of Mixture
            The mixtures.
        y : array of shape (n_mixtures,), optional
            Class labels.
        pairs : array of int of shape (n_pairs, 2), optional
            Indices into X, to use in place of labels.
        similar : array of shape (n_pairs,), optional
            True or 1 where a pair is alike; False, 0 or -1 where it is not.

        Returns
        -------
        self
            The fitted step.
        """
        self._validate()
        mixtures = as_mixtures(X)
        if pairs is not None:
            chosen, alike = _check_pairs(np.asarray(pairs), np.asarray(similar), len(mixtures))
        elif y is not None:
            check_consistent_length(mixtures, y)
            check_classification_targets(y)
            rng = np.random.default_rng(draw_seed(self.random_state))
            chosen, alike = _sample_pairs(column_or_1d(y), self.n_pairs, rng)
        else:
            raise ValueError("SREMDMetricLearner requires y to be passed, or pairs and similar.")
        executor = self._executor()

        def compute() -> tuple[GroundDistance, list[float]]:
            start = Comparison("sr-emd", GroundDistance(self.ground), self.lam)
            index = MixtureIndex(mixtures, start, mapper=executor.apply)
            with single_threaded:
                objective = PairObjective(index, chosen, alike, self.alpha)
                return learn(objective, self.max_iter, self.tol, executor.apply)

        key = digest(mixtures), chosen, alike, self._fit_key()
        self.metric_, self.loss_curve_ = executor.cached(compute, [], key)
        self.n_mixture_features_ = mixtures[0].means.shape[1]
        return self

    def transform(self, X: Any) -> ItemList:
        """Attach the learned metric to mixtures.

        Parameters
        ----------
        X : list of Mixture
            One for each image.

        Returns
        -------
        list of Mixture
            Copies whose ``metric`` is ``metric_``.
        """
        check_is_fitted(self)
        mixtures = as_mixtures(X, self.n_mixture_features_)
        return ItemList(replace(mixture, metric=self.metric_) for mixture in mixtures)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
