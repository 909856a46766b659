"""Distances from mixtures to the training mixtures."""

from typing import Any, ClassVar, Self

from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import FloatArray
from skl2emg._engine import (
    NONE,
    POSITIVE,
    RUN_RULES,
    ArrayStep,
    between,
    one_of,
    with_shared_parameters,
)
from skl2emg._matching._index import Comparison, MixtureIndex
from skl2emg._matching._measures import MEASURES, TRANSPORT_MEASURES
from skl2emg._matching._next_step import check_next_takes_distances
from skl2emg._mixtures import Mixture, as_mixtures
from skl2emg._transport import transport
from skl2emg.geometry import GroundDistance

DEFAULT_LAM = 0.02

TRANSPORT_RULES = {
    "ground": one_of("spd", "product", None),
    "theta": between(0, 1) | NONE,
    "lam": POSITIVE,
}
"""For the settings of every estimator that compares mixtures."""


def _resolve_ground(
    mixtures: list[Mixture], ground: str | None, theta: float | None
) -> GroundDistance:
    """Return the metric that the mixtures carry, or else the one that the parameters name."""
    carried = mixtures[0].metric
    _check_carried(mixtures, carried)
    if carried is None:
        if theta is not None and ground == "spd":
            raise ValueError(
                'theta applies only to ground="product". Set that, or leave theta=None.'
            )
        return GroundDistance(ground or ("spd" if theta is None else "product"), theta)
    if ground not in (None, carried.ground) or theta not in (None, carried.theta):
        raise ValueError(
            f"ground={ground!r} and theta={theta!r} conflict with the learned {carried.ground!r} "
            "metric that the mixtures carry. Leave both None after SREMDMetricLearner."
        )
    return carried


def _check_carried(mixtures: list[Mixture], *allowed: GroundDistance | None) -> None:
    for position, mixture in enumerate(mixtures):
        if mixture.metric not in allowed:
            raise ValueError(
                f"Mixture {position} carries another learned metric than the training mixtures. "
                "Pass them all through the same SREMDMetricLearner."
            )


def plain_copies(mixtures: list[Mixture]) -> list[Mixture]:
    """Return copies without a learned metric, which later changes to the input cannot reach."""
    return [Mixture(mixture.weights, mixture.means, mixture.covariances) for mixture in mixtures]


def as_queries(X: Any, index: MixtureIndex) -> list[Mixture]:
    """Return valid mixtures that can be compared with the indexed ones."""
    mixtures = as_mixtures(X, index.mixtures[0].means.shape[1])
    _check_carried(mixtures, None, index.comparison.ground)
    return mixtures


class MixtureStep(ArrayStep):
    """The base of steps that compare mixtures with those that they were fitted on.

    A fit builds a new index, and `_adopt` puts it in place as its last act. A query reads
    ``_index`` once. So errors, Ctrl-C and other threads meet the old index or the new one.
    """

    _rules: ClassVar = {**TRANSPORT_RULES, **RUN_RULES}

    ground: str | None
    theta: float | None
    lam: float
    mixtures_: list[Mixture]
    metric_: GroundDistance
    cost_scale_: float
    _index: MixtureIndex

    def _new_index(self, mixtures: list[Mixture], measure: str = "sr-emd") -> MixtureIndex:
        ground = _resolve_ground(mixtures, self.ground, self.theta)
        comparison = Comparison(measure, ground, float(self.lam))
        return MixtureIndex(plain_copies(mixtures), comparison, mapper=self._executor().apply)

    def _adopt(self, index: MixtureIndex, **attributes: Any) -> Self:
        """Set all the fitted attributes in one step that cannot be interrupted."""
        fitted = {
            "_index": index,
            "_settings": (index.comparison.measure, index.comparison.lam),
            "_n_features_out": len(index.mixtures),
            "mixtures_": index.mixtures,
            "metric_": index.comparison.ground,
            "cost_scale_": index.scale,
        }
        self.__dict__.update(fitted | attributes)
        return self

    def _distances(self, X: Any) -> FloatArray:
        check_is_fitted(self)
        index = self._index
        return index.distances(as_queries(X, index), self._executor())

    def plan(self, first: Mixture, second: Mixture) -> FloatArray:
        """Find how SR-EMD matches the components of two mixtures.

        The fitted ground distance and ``lam`` are used.

        Parameters
        ----------
        first, second : Mixture
            Two mixtures with as many features as the training mixtures. They need not be among
            those.

        Returns
        -------
        array of shape (n_components_first, n_components_second)
            The weight that moves from each component of the first mixture to each of the second.
        """
        check_is_fitted(self)
        index = self._index
        mixtures = as_queries([first, second], index)
        if index.comparison.measure != "sr-emd":
            raise ValueError('plan needs measure="sr-emd".')
        both = index.accepting(mixtures).prepare(mixtures)
        a = both.run(slice(0, 1))
        b = both.run(slice(1, 2))
        costs = index.comparison.ground.costs(a.components, b.components)
        lam = index.comparison.lam / index.scale
        return transport(a.weights, b.weights, costs, lam, flows=True)[1]

    def __getstate__(self) -> dict[str, Any]:
        # The index is private, and follows from the rest.
        state = dict(super().__getstate__())
        state.pop("_index", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "mixtures_" in state:
            measure, lam = state["_settings"]
            comparison = Comparison(measure, self.metric_, lam)
            mapper = self._executor().apply
            self._index = MixtureIndex(self.mixtures_, comparison, self.cost_scale_, mapper)


@with_shared_parameters
class MixtureDistance(MixtureStep):
    """Measure the distance from each mixture to each training mixture.

    The default measure is the sparse-representation Earth Mover's Distance (SR-EMD). It treats the
    components of one mixture as heaps of earth, and finds the least work that moves them onto the
    components of the other. Unlike the ordinary Earth Mover's Distance (EMD), it may leave weight
    unmatched at a price, so that one odd component matters less.

    The step takes a list of `Mixture`, and returns a matrix for `ExponentialKernel` or
    ``KNeighborsClassifier(metric="precomputed")``. Distances are symmetric and never negative. They
    are in the units of the ground distance, which is the cost between two components.

    Parameters
    ----------
    measure : {"sr-emd", "emd", "emd-kl", "match-kl", "gqfd"}, default="sr-emd"
        How to compare two mixtures.

        - ``"sr-emd"`` is `sr_emd`, with the ground distance as its costs.
        - ``"emd"`` is the exact EMD, with the same costs.
        - ``"emd-kl"`` is the exact EMD, with the symmetric Kullback-Leibler (KL) divergence as its
          costs.
        - ``"match-kl"`` approximates the KL divergence by matching each component with its nearest.
          It is averaged over both directions, and clipped at 0.
        - ``"gqfd"`` is the Gaussian quadratic form distance. Its width is the total variance of the
          training mixtures.
    ground, theta, lam
        See :doc:`/guide/kernels`.
    n_jobs, memory, verbose
        See :ref:`running`.

    Attributes
    ----------
    mixtures_ : list of Mixture
        The training mixtures.
    metric_ : GroundDistance
        The ground distance in use.
    cost_scale_ : float
        The mean cost between two training components, or 1 if they are all the same. ``lam`` is
        relative to it.

    See Also
    --------
    SREMDKernel : Gives similarities, for SVC and other kernel methods.
    ImageRetriever : Finds the nearest mixtures without measuring most of the distances.

    References
    ----------
    P. Li, Q. Wang and L. Zhang, "A Novel Earth Mover's Distance Methodology for Image Matching with
    Gaussian Mixture Models", ICCV 2013.

    Examples
    --------
    Two Gaussians have a variance of 1, and means that are 3 apart.

    >>> from skl2emg import Mixture, MixtureDistance
    >>> mixtures = [Mixture([1], [[mean]], [[1]]) for mean in (0, 3)]
    >>> MixtureDistance("emd", theta=0.0).fit_transform(mixtures)
    array([[0., 3.],
           [3., 0.]])
    """

    _rules: ClassVar = {"measure": one_of(*MEASURES)}

    def __init__(
        self,
        measure: str = "sr-emd",
        *,
        ground: str | None = None,
        theta: float | None = None,
        lam: float = DEFAULT_LAM,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: int = 0,
    ) -> None:
        self.measure = measure
        self.ground = ground
        self.theta = theta
        self.lam = lam
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose

    def _checked_index(self, X: Any) -> MixtureIndex:
        self._validate()
        mixtures = as_mixtures(X)
        if mixtures[0].metric is not None and self.measure not in TRANSPORT_MEASURES:
            raise ValueError(
                f'A learned metric needs measure="sr-emd" or "emd", not {self.measure!r}.'
            )
        return self._new_index(mixtures, self.measure)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store the training mixtures, and find the mean cost between their components.

        Parameters
        ----------
        X : list of Mixture or fitted GaussianMixture
            One mixture for each image, as `MixtureExtractor` returns them.
        y : None
            Ignored. It is accepted so that this works in a Pipeline.

        Returns
        -------
        self
            The fitted step.
        """
        return self._adopt(self._checked_index(X))

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add more training mixtures.

        The ground distance and ``cost_scale_`` stay as the first call set them. Other threads may
        call `transform` meanwhile, and they see either all of the new mixtures or none.

        Parameters
        ----------
        X : list of Mixture or fitted GaussianMixture
            The mixtures to add. Their columns in the output come after the existing ones.
        y : None
            Ignored. It is accepted so that this works in a Pipeline.

        Returns
        -------
        self
            The fitted step.
        """
        if not hasattr(self, "mixtures_"):
            return self.fit(X)
        mixtures = plain_copies(as_queries(X, self._index))
        return self._adopt(self._index.extended(mixtures, self._executor().apply))

    def transform(self, X: Any) -> FloatArray:
        """Measure the distances to the training mixtures.

        Parameters
        ----------
        X : list of Mixture or fitted GaussianMixture
            One mixture for each image, as `MixtureExtractor` returns them.

        Returns
        -------
        array of shape (n_mixtures, n_training)
            The distance from each mixture to each training mixture.
        """
        return self._distances(X)

    def fit_transform(self, X: Any, y: Any = None) -> FloatArray:
        """Fit, and measure the distances among the training mixtures.

        Each pair is measured only once.

        Parameters
        ----------
        X : list of Mixture or fitted GaussianMixture
            One mixture for each image, as `MixtureExtractor` returns them.
        y : None
            Ignored. It is accepted so that this works in a Pipeline.

        Returns
        -------
        array of shape (n_training, n_training)
            The symmetric matrix of distances.
        """
        check_next_takes_distances(self)
        index = self._checked_index(X)
        distances = index.distances(index.mixtures, self._executor())
        self._adopt(index)
        return distances
