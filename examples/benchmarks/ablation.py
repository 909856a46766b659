"""What each descriptor, view and weight of the classifiers is worth.

Each data set gives a pool of 20 images a class, on which the PCAs and vocabularies are fitted, and
20 others to test on. Every image is described once. Each variant then trains on random parts of
the pool, through the classifiers' own solver.
"""

from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
from common import l2emg, load, main
from sklearn.pipeline import make_pipeline
from tables import add_row

import skl2emg as s
from skl2emg._models._blending import Contest, default_choice
from skl2emg._models._calibration import HeldOutClasses
from skl2emg._models._feature_sets import LAYOUT, Blend, FeatureSet
from skl2emg._models._fitted import FittedSet, describe
from skl2emg._models._ridge import Problem
from skl2emg._models._training import TrainingSet

N_POOLED = 20
# Labels a class, and how many random parts of the pool are tried.
SIZES = {1: 10, 5: 3, 20: 1}


class Study:
    """One data set, described once."""

    def __init__(self, options, name, preset):
        paths, y = load(options, name)
        labels = np.unique(y, return_inverse=True)[1]
        pool, test = next(s.PerClassSplit(N_POOLED, 1, n_test=20).split(y, y))
        model = preset()
        training, order = model._training_set(
            model._plan, model._sources(paths[pool]), labels[pool]
        )
        self.pool = paths[pool[order]]
        self.test = paths[test]
        self.labels = labels[pool[order]]
        self.test_labels = labels[test]
        self.training = training
        boxes = model._boxes(model._sources(self.test))
        frames = [model._framing.frame(box, find_grey=False) for box in boxes]
        self.test_features = describe(training.sets, frames, training.executor)

    def add_mixtures(self, n_components):
        """Add the SR-EMD kernel of mixtures of edges, as the features that reproduce it."""
        name = f"mixtures of {n_components}"
        pipeline = make_pipeline(
            *l2emg("l2ecm", 12, 4),
            s.MixtureExtractor(n_components, pca_components=24, pca_scale=1, max_descriptors=3000),
            s.SREMDNystroem(len(self.pool), gamma=1.0),
        )
        training = self.training
        training.features[name] = pipeline.fit_transform(self.pool)[None].astype(np.float32)
        self.test_features[name] = pipeline.transform(self.test)[None]
        kind = FeatureSet(kernel="linear", sharpness=8)
        training.feature_sets = {**training.feature_sets, name: kind}
        training.sets[name] = FittedSet(pipeline, (None,))

    def part(self, n_labels, seed, dropped_view=None):
        """Return a random part of the pool as a training set, its labels, and the test features."""
        rng = np.random.default_rng(seed)
        members = [np.flatnonzero(self.labels == label) for label in np.unique(self.labels)]
        chosen = np.sort(np.concatenate([rng.permutation(some)[:n_labels] for some in members]))

        def kept(features):
            if dropped_view is None or len(features) <= max(dropped_view, 1):
                return features
            return np.delete(features, dropped_view, axis=0)

        whole = self.training
        features = {name: kept(values[:, chosen]) for name, values in whole.features.items()}
        training = TrainingSet(
            whole.feature_sets,
            # Grey images are not set apart here, so that one head predicts them all.
            {name: replace(one, landmarks=None) for name, one in whole.sets.items()},
            [whole.frames[index]._replace(is_grey=False) for index in chosen],
            features,
            n_landmarks=len(chosen),
            may_meet_grey=False,
            executor=whole.executor,
        )
        tests = {name: kept(values) for name, values in self.test_features.items()}
        return training, self.labels[chosen], tests

    def accuracy(self, blends, training, labels, tests):
        """Return the accuracy of weights that are learned from some blends, in percent."""
        problem = Problem(
            np.eye(labels.max() + 1)[labels], np.ones(len(labels)), np.arange(len(labels))
        )
        sharpness = training.usual_sharpness(default_choice(training, blends))
        judge = partial(HeldOutClasses, alpha=0.01, usual_sharpness=sharpness)
        [(choice, solution)] = Contest(training, problem, judge).fit(blends, 0.01)
        scores = training.head(choice, solution.dual, solution.intercept).predict(
            training.sets, tests
        )
        return 100 * np.mean(scores.argmax(axis=1) == self.test_labels)


def _variants(plan):
    """Return the sets of blends to try, by name. Each but the first is one fixed blend."""
    [(_, default), *others] = plan.blends.items()
    blends = {"the default blend": default, **{f'blend "{name}"': one for name, one in others}}
    layouts = [part for part in default.weights if part.endswith(LAYOUT)]
    parts = {name: [name, name + LAYOUT] for name in plan.feature_sets}
    parts = {name: members for name, members in parts.items() if name in default.weights}
    for name, members in {**parts, **({"layout": layouts} if layouts else {})}.items():
        for label, factor in (("without", 0), ("half of", 0.5), ("twice", 2)):
            weights = {
                part: weight * factor if part in members else weight
                for part, weight in default.weights.items()
            }
            blends[f"{label} {name}"] = Blend({part: w for part, w in weights.items() if w})
    variants = {"learned weights": plan.blends}
    for name in sorted(plan.feature_sets.keys() - parts.keys()):
        variants[f"learned without {name}"] = {
            label: blend._replace(
                weights={part: w for part, w in blend.weights.items() if part != name}
            )
            for label, blend in plan.blends.items()
        }
    return variants | {name: {name: one} for name, one in blends.items()}


def _ablate(options, preset, names, mixture_sizes=()):
    variants = _variants(preset._plan)
    default = variants["the default blend"]
    for size in mixture_sizes:
        weights = {**default["the default blend"].weights, f"mixtures of {size}": 3}
        variants[f"with mixtures of {size}"] = {"more": Blend(weights)}
        variants[f"only mixtures of {size}"] = {"only": Blend({f"mixtures of {size}": 1})}
    views = max((one.views for one in preset._plan.feature_sets.values()), key=len)

    table = defaultdict(list)
    for name in names:
        study = Study(options, name, preset)
        for size in mixture_sizes:
            study.add_mixtures(size)
        scores = defaultdict(lambda: defaultdict(list))
        for n_labels, n_parts in SIZES.items():
            for seed in range(options.splits or n_parts):
                part = study.part(n_labels, seed)
                for label, blends in variants.items():
                    scores[label][n_labels].append(study.accuracy(blends, *part))
                for index, view in enumerate(views):
                    accuracy = study.accuracy(default, *study.part(n_labels, seed, index))
                    scores[f"without the view at {view:.2f}"][n_labels].append(accuracy)
        for label, by_size in scores.items():
            table[label].append(np.mean([np.mean(found) for found in by_size.values()]))
        print(f"{name}: {table['learned weights'][-1]:.1f}", flush=True)

    for label, accuracies in table.items():
        cells = {name: f"{value:.1f}" for name, value in zip(names, accuracies)}
        add_row({"Variant": label, **cells, "Mean": f"{np.mean(accuracies):.2f}"})


def sremd(options):
    """SREMDClassifier, and what mixtures of several components would add to it."""
    names = ["kth-tips", "neu-steel", "eurosat", "dtd-10", "corel-1000"]
    _ablate(options, s.SREMDClassifier, names, mixture_sizes=(1, 4))


def fisher(options):
    """L2EMGClassifier."""
    names = ["scene-15", "caltech-20", "corel-1000", "eurosat", "kth-tips"]
    _ablate(options, s.L2EMGClassifier, names)


if __name__ == "__main__":
    main([sremd, fisher], __doc__)
