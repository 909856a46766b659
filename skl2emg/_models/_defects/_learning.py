"""What a detector knows of good images, and how it learns more.

Learning takes two passes over the new images. The first samples their patches, among which
references are chosen. The second maps each image without its own group's references, which gives
the baselines and the thresholds. The highest scorers are then screened. If some stand out, their
patches are dropped, and the second pass is repeated.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from skl2emg._compute import BoolArray, FloatArray, IntArray
from skl2emg._engine import Executor
from skl2emg._models._defects._aspects import Aspect
from skl2emg._models._defects._inspection import (
    Distances,
    Part,
    anomalies,
    batches,
    measure,
    sample_patches,
)
from skl2emg._models._defects._maps import N_KNOTS, baseline_sums
from skl2emg._models._defects._references import (
    Pool,
    References,
    learn_references,
    merge_pools,
)
from skl2emg._models._defects._thresholds import (
    Summary,
    Thresholds,
    find_outliers,
    find_suspects,
    learn_thresholds,
    summarize,
)

# An image cannot be mapped again after its own call. Its summary counts until the model has seen
# this many times as many images, and has outgrown the one that made it.
_MAX_GROWTH = 4
# More images than this no longer change a baseline.
_ENOUGH_FOR_BASELINES = 200


class History(NamedTuple):
    """A few numbers for each training image so far."""

    groups: IntArray
    summaries: FloatArray
    """Of shape (n_images, 2, 4): the `Summary` of its whole map, and that of its texture alone.

    The first is NaN for an image that lacks colour.
    """
    n_known: IntArray
    """How many images the model had seen when it mapped this one."""
    left_out: BoolArray
    """Whether its patches were dropped."""


NO_HISTORY = History(
    groups=np.empty(0, int),
    summaries=np.empty((0, 2, len(Summary._fields))),
    n_known=np.empty(0, int),
    left_out=np.empty(0, bool),
)


class Knowledge(NamedTuple):
    """Everything that is learned. The first four fields have an entry for each aspect."""

    aspects: Sequence[Aspect]
    pools: Sequence[Pool] = ()
    references: Sequence[References] = ()
    baselines: FloatArray = np.zeros(())
    history: History = NO_HISTORY
    thresholds: Sequence[Thresholds] = ()
    """For whole maps, and for maps of texture alone."""

    def state(self) -> dict[str, Any]:
        """Return the same as plain dictionaries and arrays, which a saved model may hold."""
        state = {name: [one._asdict() for one in getattr(self, name)] for name in _LISTED}
        return {**state, "baselines": self.baselines, "history": self.history._asdict()}

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Knowledge":
        """Invert `state`."""
        lists = {name: [kind(**one) for one in state[name]] for name, kind in _LISTED.items()}
        return Knowledge(baselines=state["baselines"], history=History(**state["history"]), **lists)

    def common_scores(self, scores: FloatArray, lacks_colour: BoolArray) -> FloatArray:
        """Shift the scores of images that lack colour, so that one threshold serves all."""
        whole, texture = self.thresholds
        return scores + lacks_colour * (whole.image - texture.image)

    def held_out_scores(self) -> FloatArray:
        """Return each training image's score without its group."""
        lacks_colour = np.isnan(self.history.summaries[:, 0, 0])
        scores = []
        for thresholds, summaries in zip(self.thresholds, self.history.summaries.swapaxes(0, 1)):
            scores.append(thresholds.scores(summaries))
        return self.common_scores(np.where(lacks_colour, scores[1], scores[0]), lacks_colour)


_LISTED: dict[str, Any] = {
    "aspects": Aspect,
    "pools": Pool,
    "references": References,
    "thresholds": Thresholds,
}


class _Images(NamedTuple):
    """The images of one call. A *row* counts these, and a *number* counts those of all calls."""

    parts: Sequence[Part]
    numbers: IntArray
    owners: IntArray
    """For each number so far. Images with the same owner are held out together."""

    def group_of(self, row: int) -> IntArray:
        """Return the numbers of the images that are held out with one, and its own."""
        return np.flatnonzero(self.owners == self.owners[self.numbers[row]])


class _Trial(NamedTuple):
    """What mapping the images of one call, each without its group, has shown."""

    baselines: FloatArray
    summaries: FloatArray
    numbers: IntArray
    sums: FloatArray
    """What the images with those numbers have added to the baselines."""

    def baselines_without(self, numbers: IntArray) -> FloatArray:
        """Take some images out of each aspect's baseline.

        If nothing would be left, as with a single image, the baseline is turned half round. It then
        has the same edges, but no longer the image's own noise.
        """
        others = self.baselines - self.sums[np.isin(self.numbers, numbers)].sum(axis=0)
        # Any image has a weight of at least 1 in all, and rounding leaves far less.
        has_others = others[:, 0].sum(axis=(1, 2)) > 0.01
        return np.where(has_others[:, None, None, None], others, self.baselines[..., ::-1, ::-1])


class Learner(NamedTuple):
    """The settings of one call that learns."""

    executor: Executor
    false_alarm_rate: float
    position: bool | str
    drop_outliers: bool
    seed: int

    def learn(self, known: Knowledge, parts: Sequence[Part], groups: IntArray) -> Knowledge:
        """Return what is known after more images. The argument is left as it is."""
        n_before = len(known.history.groups)
        numbers = n_before + np.arange(len(parts))
        groups = np.concatenate([known.history.groups, groups])
        # With a single group, the best that can be done is to hold out one image at a time.
        owners = groups if np.ptp(groups) else np.arange(len(groups))
        images = _Images(parts, numbers, owners)

        known = self._with_samples(known, parts, numbers)
        known = self._with_references(known, owners)
        trial = self._hold_out(known, images, left_out=np.zeros(len(parts), bool))
        left_out = self._screen(known, images, trial)
        if left_out.any():
            known = self._with_references(_forgetting(known, images.numbers[left_out]), owners)
            trial = self._hold_out(known, images, left_out)

        n_known = np.full(len(parts), len(groups))
        added = History(groups[n_before:], trial.summaries, n_known, left_out)
        history = History._make(map(np.concatenate, zip(known.history, added)))
        thresholds = [self._thresholds(history, column) for column in range(2)]
        return known._replace(baselines=trial.baselines, history=history, thresholds=thresholds)

    def _with_samples(
        self, known: Knowledge, parts: Sequence[Part], numbers: IntArray
    ) -> Knowledge:
        """Add the images' patches to the pools. An aspect that no image has is given up."""
        n_images = int(numbers[-1]) + 1
        rng = np.random.default_rng([self.seed, numbers[0]])
        by_aspect = [[pool] for pool in known.pools] or [[] for _ in known.aspects]
        for run in batches(parts):
            samples = sample_patches(
                self.executor, parts[run], numbers[run], known.aspects, n_images, self.seed
            )
            for pools, more in zip(by_aspect, samples):
                pools[:] = [merge_pools(pools + more, rng)] if more else pools
        aspects = [aspect for aspect, pools in zip(known.aspects, by_aspect) if pools]
        return known._replace(aspects=aspects, pools=[pools[0] for pools in by_aspect if pools])

    def _with_references(self, known: Knowledge, owners: IntArray) -> Knowledge:
        """Choose the references anew."""

        def learn(job: tuple[Aspect, Pool]) -> References:
            aspect, pool = job
            # A network's cells know their surroundings already.
            position = False if aspect.kind == "network" else self.position
            return learn_references(pool, owners, position)

        return known._replace(
            references=self.executor.apply(learn, zip(known.aspects, known.pools))
        )

    def _measure(
        self, known: Knowledge, images: _Images, rows: IntArray, also_without: IntArray
    ) -> Iterator[tuple[IntArray, list[Distances]]]:
        """Yield batches of rows, each measured without its group and some other images."""
        for run in batches([images.parts[row] for row in rows]):
            batch = rows[run]
            parts = [images.parts[row] for row in batch]
            without = [np.union1d(images.group_of(row), also_without) for row in batch]
            yield batch, measure(self.executor, parts, known.aspects, known.references, without)

    def _hold_out(self, known: Knowledge, images: _Images, left_out: BoolArray) -> _Trial:
        """Map each image without its group. Those left out add nothing to the baselines."""
        n_images = len(images.parts)
        sums = np.empty((0, len(known.aspects), 3, N_KNOTS, N_KNOTS))
        # Earlier images were measured against fewer references, and count less as those grow.
        # A single one was measured against itself, and no longer counts.
        earlier = known.baselines * max(images.numbers[0] - 1, 0) / len(images.owners)
        summaries = np.empty((n_images, *NO_HISTORY.summaries.shape[1:]))
        # The baselines come from the first images, so those should be good ones, drawn at random.
        draws = np.random.default_rng(self.seed).random(n_images)
        order = np.lexsort((draws, left_out))
        for rows, distances in self._measure(known, images, order, np.empty(0, int)):
            if len(sums) < _ENOUGH_FOR_BASELINES:
                more = np.array(self.executor.apply(_baseline_sums, distances))
                more[left_out[rows]] = 0
                sums = np.concatenate([sums, more])
                numbers = images.numbers[order[: len(sums)]]
                trial = _Trial(earlier + sums.sum(axis=0), summaries, numbers, sums)
            without = (trial.baselines_without(images.group_of(row)) for row in rows)
            summaries[rows] = self._summarize(known, images, rows, distances, without)
        return trial

    def _summarize(
        self,
        known: Knowledge,
        images: _Images,
        rows: IntArray,
        distances: Sequence[Distances],
        baselines: Iterable[FloatArray],
    ) -> list[FloatArray]:
        jobs = zip([images.parts[row] for row in rows], distances, baselines)
        return self.executor.apply(lambda job: _summaries(known, *job), jobs)

    def _screen(self, known: Knowledge, images: _Images, trial: _Trial) -> BoolArray:
        """Tell which images are probably bad.

        Bad images with similar defects vouch for each other. So the highest scorers are tried again
        without any of them. Only one call's images are compared, so that another can teach a new
        look.
        """
        outliers = np.zeros(len(images.parts), bool)
        if not self.drop_outliers:
            return outliers
        lacks_colour = np.array([part.lacks_colour for part in images.parts])
        for column, has_it in enumerate([~lacks_colour, lacks_colour]):
            peers = np.flatnonzero(has_it)
            suspects = peers[find_suspects(trial.summaries[peers, column])]
            summaries = trial.summaries.copy()
            baselines = trial.baselines_without(images.numbers[suspects])
            for rows, distances in self._measure(known, images, suspects, images.numbers[suspects]):
                summaries[rows] = self._summarize(known, images, rows, distances, repeat(baselines))
            outliers[peers] = find_outliers(summaries[peers, column])
        return outliers

    def _thresholds(self, history: History, column: int) -> Thresholds:
        """Learn the thresholds from one of the two summaries of the recent images."""
        summaries = history.summaries[:, column]
        rows = np.flatnonzero(np.isfinite(summaries[:, 0]) & ~history.left_out)
        rows = rows[history.n_known[rows] * _MAX_GROWTH > history.n_known[rows].max()]
        if self.drop_outliers:
            rows = rows[~find_outliers(summaries[rows])]
        return learn_thresholds(summaries[rows], history.groups[rows], self.false_alarm_rate)


def _baseline_sums(distances: Distances) -> FloatArray:
    """Return what an image adds to the baseline of each aspect."""
    nothing = np.zeros((3, N_KNOTS, N_KNOTS))
    return np.array([nothing if one is None else baseline_sums(one) for one in distances])


def _forgetting(known: Knowledge, numbers: IntArray) -> Knowledge:
    """Drop some images' patches from each pool that has any others."""
    pools = []
    for pool in known.pools:
        kept = np.isin(pool.images, numbers, invert=True)
        pools.append(pool.subset(kept) if kept.any() else pool)
    return known._replace(pools=pools)


def _summaries(
    known: Knowledge, part: Part, distances: Distances, baselines: FloatArray
) -> FloatArray:
    """Summarize an image's whole map, and the map of its texture alone."""
    whole = summarize(anomalies(distances, baselines, known.aspects, part.lacks_colour))
    if part.lacks_colour:
        return np.array([np.full(len(whole), np.nan), whole])
    if not any(aspect.kind == "colour" for aspect in known.aspects):
        return np.array([whole, whole])
    return np.array([whole, summarize(anomalies(distances, baselines, known.aspects, True))])
