"""What a detector knows of good images, and how it learns more.

Learning takes two passes over the new images. The first samples their patches, among which
references are chosen. The second maps each image without its own group's references, which gives
the baselines and the thresholds. If some images then stand out, their patches are dropped, and the
second pass is repeated.
"""

from collections.abc import Sequence
from functools import partial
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
    learn_thresholds,
    summarize,
)

# An image cannot be mapped again after its own call. Its summary counts until the model has seen
# this many times as many images, and has outgrown the one that made it.
_MAX_GROWTH = 4
# Bad images that resemble each other come to light one after another.
_MAX_SCREENINGS = 2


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
        """Return the same as plain tuples and arrays, which a saved model may hold."""
        state = {name: list(map(tuple, getattr(self, name))) for name in _LISTED}
        return {**state, "baselines": self.baselines, "history": tuple(self.history)}

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Knowledge":
        """Invert `state`."""
        lists = {name: [kind(*one) for one in state[name]] for name, kind in _LISTED.items()}
        return Knowledge(baselines=state["baselines"], history=History(*state["history"]), **lists)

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
        known = self._with_samples(known, parts, numbers)

        left_out = np.zeros(len(parts), bool)
        for n_screenings in range(_MAX_SCREENINGS + 1):
            known = self._with_references(known, owners, numbers[left_out])
            baselines, summaries = self._hold_out(known, parts, numbers, owners, left_out)
            # Only this call's images are compared, so that a later call can teach a new look.
            outliers = self._outliers(summaries)
            if n_screenings == _MAX_SCREENINGS or not (outliers & ~left_out).any():
                break
            left_out = left_out | outliers

        added = History(groups[n_before:], summaries, np.full(len(parts), len(groups)), left_out)
        history = History(*map(np.concatenate, zip(known.history, added)))
        thresholds = [self._thresholds(history, column) for column in range(2)]
        return known._replace(baselines=baselines, history=history, thresholds=thresholds)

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

    def _with_references(self, known: Knowledge, owners: IntArray, dropped: IntArray) -> Knowledge:
        """Drop some images' patches from the pools, and choose the references anew."""
        pools = []
        for pool in known.pools:
            kept = np.isin(pool.images, dropped, invert=True)
            pools.append(pool.subset(kept) if kept.any() else pool)
        learn = partial(learn_references, owners=owners, position=self.position)
        return known._replace(pools=pools, references=self.executor.apply(learn, pools))

    def _hold_out(
        self,
        known: Knowledge,
        parts: Sequence[Part],
        numbers: IntArray,
        owners: IntArray,
        left_out: BoolArray,
    ) -> tuple[FloatArray, FloatArray]:
        """Map each image without its group. Return the new baselines, and the images' summaries."""
        # Earlier images were measured against fewer references, and count less as those grow.
        baselines = np.zeros((len(known.aspects), 3, N_KNOTS, N_KNOTS))
        baselines += known.baselines * numbers[0] / len(owners)
        summaries = np.empty((len(parts), *NO_HISTORY.summaries.shape[1:]))
        # The baselines grow batch by batch, so the first should be a fair sample.
        order = np.random.default_rng(self.seed).permutation(len(parts))
        for run in batches([parts[k] for k in order]):
            batch = order[run]
            batch_parts = [parts[k] for k in batch]
            batch_owners = owners[numbers[batch]]
            without = [np.flatnonzero(owners == owner) for owner in batch_owners]
            distances = measure(
                self.executor, batch_parts, known.aspects, known.references, without
            )
            sums = np.array(self.executor.apply(_baseline_sums, distances))
            sums[left_out[batch]] = 0
            baselines += sums.sum(axis=0)
            jobs = (
                (part, one, _without(baselines, sums[batch_owners == owner].sum(axis=0)))
                for part, one, owner in zip(batch_parts, distances, batch_owners)
            )
            summaries[batch] = self.executor.apply(lambda job: _summaries(known, *job), jobs)
        return baselines, summaries

    def _outliers(self, summaries: FloatArray) -> BoolArray:
        """Tell which images stand out: by their whole maps if they have them."""
        if not self.drop_outliers:
            return np.zeros(len(summaries), bool)
        outliers = find_outliers(summaries[:, 1])
        is_whole = np.isfinite(summaries[:, 0, 0])
        outliers[is_whole] = find_outliers(summaries[is_whole, 0])
        return outliers

    def _thresholds(self, history: History, column: int) -> Thresholds:
        """Learn the thresholds from one of the two summaries of the recent images."""
        summaries = history.summaries[:, column]
        rows = np.flatnonzero(np.isfinite(summaries[:, 0]))
        rows = rows[history.n_known[rows] * _MAX_GROWTH > history.n_known[rows].max()]
        if self.drop_outliers:
            rows = rows[~find_outliers(summaries[rows])]
        return learn_thresholds(summaries[rows], history.groups[rows], self.false_alarm_rate)


def _baseline_sums(distances: Distances) -> FloatArray:
    """Return what an image adds to the baseline of each aspect."""
    nothing = np.zeros((3, N_KNOTS, N_KNOTS))
    return np.array([nothing if one is None else baseline_sums(one) for one in distances])


def _without(baselines: FloatArray, own: FloatArray) -> FloatArray:
    """Take a group's sums out of each aspect's baseline, unless nothing would be left."""
    others = baselines - own
    # Any image has a weight of at least 1 in all, and rounding leaves far less.
    has_others = others[:, 0].sum(axis=(1, 2)) > 0.01
    return np.where(has_others[:, None, None, None], others, baselines)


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
