"""Distances from mixtures to the training mixtures."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skl2emg._compute import Array
from skl2emg._engine import ArrayStep, check_fits, one_of, single_threaded
from skl2emg._matching._index import MEASURES, MixtureIndex, digest
from skl2emg._mixtures import Mixture, as_mixtures
from skl2emg._transport import transport
from skl2emg.geometry import GroundDistance

DEFAULT_LAM = 0.02


def _resolve_ground(
    mixtures: list[Mixture], ground: str | None, theta: float | None
) -> GroundDistance:
    """Return the metric that the mixtures carry, or else the one that the parameters name."""
    carried = mixtures[0].metric
    _check_carried(mixtures, carried)
    if carried is None:
        if theta is not None and ground == "spd":
            raise ValueError('theta belongs to d(theta). Set ground="product", or theta=None.')
        return GroundDistance(ground or ("spd" if theta is None else "product"), theta)
    if ground not in (None, carried.ground) or theta not in (None, carried.theta):
        raise ValueError(
            f"ground={ground!r} and theta={theta!r} conflict with the learned {carried.ground!r} "
            "metric that the mixtures carry. Leave both None after SREMDMetricLearner."
        )
    return carried


def _check_carried(mixtures: list[Mixture], *allowed: GroundDistance | None) -> None:
    for index, mixture in enumerate(mixtures):
        if mixture.metric not in allowed:
            raise ValueError(
                f"Mixture {index} carries another learned metric than the training mixtures. Pass "
                "them all through the same SREMDMetricLearner."
            )


def _copies(mixtures: list[Mixture]) -> list[Mixture]:
    return [Mixture(m.weights, m.means, m.covariances) for m in mixtures]


class MixtureStep(ArrayStep):
    """The base of steps that compare mixtures with those that they were fitted on."""

    ground: str | None
    theta: float | None
    lam: float
    mixtures_: list[Mixture]
    _index: MixtureIndex

    def _fit_index(self, mixtures: list[Mixture], measure: str = "sr-emd") -> None:
        self._validate()
        self.metric_ = _resolve_ground(mixtures, self.ground, self.theta)
        self.mixtures_ = _copies(mixtures)
        self._settings, self._n_features_out = (measure, float(self.lam)), len(mixtures)
        self._build_index(None)
        self.cost_scale_ = self._index.scale

    def _build_index(self, scale: float | None) -> None:
        (measure, lam), mapper = self._settings, self._executor().apply
        with single_threaded:
            self._index = MixtureIndex(self.mixtures_, measure, self.metric_, lam, scale, mapper)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_index"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "mixtures_" in state:
            self._build_index(self.cost_scale_)

    def _queries(self, X: Any) -> list[Mixture]:
        check_is_fitted(self)
        mixtures = as_mixtures(X, self.mixtures_[0].means.shape[1])
        _check_carried(mixtures, None, self.metric_)
        return mixtures

    def _distances(self, mixtures: list[Mixture]) -> Array:
        """Return distances to the training mixtures; among themselves, exactly symmetric ones."""
        shape, executor = (len(mixtures), len(self.mixtures_)), self._executor()
        remedy = "Use SREMDNystroem or ImageRetriever, or transform fewer images at a time."
        check_fits(16 * np.prod(shape, dtype=float), "A {:,} x {:,} matrix".format(*shape), remedy)
        own = mixtures is self.mixtures_ or (
            shape[0] == shape[1] and digest(mixtures) == digest(self.mixtures_)
        )
        digests = [
            digest(side) for side in (mixtures, self.mixtures_) if executor.memory is not None
        ]

        def compute() -> Array:
            index, out = self._index.accepting(mixtures), np.empty(shape)
            total, tasks = index.tasks(None if own else index.prepare(mixtures, executor.apply))

            def place(block: tuple[slice, slice, Array]) -> None:
                rows, columns, values = block
                out[rows, columns] = values
                if own:
                    out[columns, rows] = values.T

            executor.each(tasks, total, place)
            return out

        return executor.cached(compute, [], digests, self._settings, self.metric_, self.cost_scale_)

    def plan(self, first: Mixture, second: Mixture) -> Array:
        """Return the SR-EMD flows between two mixtures, under the fitted metric and ``lam``.

        Parameters
        ----------
        first, second : Mixture
            Any two mixtures like the training ones.

        Returns
        -------
        array of shape (first's components, second's components)
            The mass that moves between each pair of components.
        """
        mixtures = self._queries([first, second])
        if self._settings[0] != "sr-emd":
            raise ValueError('plan needs measure="sr-emd".')
        both = self._index.accepting(mixtures).prepare(mixtures)
        a, b = both.run(0, 1), both.run(1, 2)
        costs = self.metric_.costs(a.components, b.components)
        lam = self._settings[1] / self.cost_scale_
        return transport(a.weights, b.weights, costs, lam, flows=True)[1]


class MixtureDistance(MixtureStep):
    """Measure how far each mixture is from each training mixture.

    The output suits ``KNeighborsClassifier(metric="precomputed")`` and `ExponentialKernel`. It is
    symmetric and never negative, in the units of the costs.

    Parameters
    ----------
    measure : {"sr-emd", "emd", "emd-kl", "match-kl", "gqfd"}, default="sr-emd"
        `sr_emd` or the exact EMD, on the ground distance; the exact EMD on the symmetric KL
        divergence; Match-KL, averaged both ways and clipped at 0; or the Gaussian quadratic form
        distance, with the training mixtures' total variance as its width.
    ground : {"spd", "product"}, optional
        d(M) or d(theta). By default, the metric that the mixtures carry from
        `SREMDMetricLearner`; else d(theta) if ``theta`` is given; else d(M).
    theta : float, optional
        The weight of the covariances in d(theta); 0.4 by default.
    lam : float, default=0.02
        As in `sr_emd`, for costs divided by ``cost_scale_``.
    n_jobs, memory, verbose
        See :ref:`running`.

    Attributes
    ----------
    mixtures_ : list of Mixture
        The training mixtures.
    metric_ : GroundDistance
        The ground distance in use.
    cost_scale_ : float
        The mean cost between two training components, or 1 if they are all the same.

    Examples
    --------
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

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep a list of `Mixture` or fitted ``GaussianMixture`` objects, and take their scale."""
        mixtures = as_mixtures(X)
        if mixtures[0].metric is not None and self.measure in MEASURES[2:]:
            raise ValueError(
                f'A learned metric needs measure="sr-emd" or "emd", not {self.measure!r}.'
            )
        self._fit_index(mixtures, self.measure)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add training mixtures. The metric and the scale stay as the first call left them."""
        if not hasattr(self, "mixtures_"):
            return self.fit(X)
        mixtures = _copies(self._queries(X))
        self._index = self._index.accepting(mixtures)
        self._index.extend(mixtures, self._executor().apply)
        self.mixtures_, self._n_features_out = self._index.mixtures, len(self._index.mixtures)
        return self

    def transform(self, X: Any) -> Array:
        """Return the (n_mixtures, n_training) distances of a list of mixtures."""
        return self._distances(self._queries(X))

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit, and return the distances among the training mixtures."""
        return self.fit(X)._distances(self.mixtures_)
