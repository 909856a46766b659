"""scikit-learn's conventions, checked once for every public estimator."""

import inspect
import io
import pickle
import pickletools
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pipelines
import pytest
import tiny_networks
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import SVC, LinearSVC
from sklearn.utils import estimator_checks, get_tags

import skl2emg as s

STEPS = [*pipelines.descriptor_steps(), s.MixtureExtractor(2, pca_components=4)]
# Each estimator, after the steps that make its input.
CHAINS = [
    *(STEPS[: k + 1] for k in range(4)),
    [s.DenseDescriptorExtractor(step=8)],
    [s.NetworkFeatures(size=32)],
    *(
        [*STEPS[:3], last]
        for last in (
            s.DescriptorPCA(3),
            s.FisherVectorEncoder(3, 5),
            s.VQEncoder(8),
            s.LLCEncoder(8),
            s.GaussianPooler(3),
        )
    ),
    [*STEPS[:3], s.VQEncoder(8), s.SpatialPyramidPooler()],
    *(
        [*STEPS, last]
        for last in (
            s.MixtureDistance(),
            s.SREMDKernel(),
            s.SREMDNystroem(5),
            s.SREMDMetricLearner(),
        )
    ),
    [*STEPS, s.MixtureDistance(), s.ExponentialKernel()],
    [s.L2EMGClassifier()],
    [s.SREMDClassifier()],
    [s.ImageVectorizer(4)],
    [s.ImageRetriever(n_neighbors=3)],
    [
        s.ScoreFusionClassifier(
            [
                ("a", pipelines.fisher(LinearSVC(random_state=0))),
                ("b", pipelines.matching(SVC(kernel="precomputed"))),
            ],
            cv=2,
        )
    ],
]
ESTIMATORS = [
    *(chain[-1] for chain in CHAINS),
    s.KeypointDescriptorExtractor(),
    s.SREMDRegressor(),
    s.TextureSegmenter(),
    s.DefectDetector(),
    s.MultiLabelClassifier(LinearSVC()),
]


PUBLIC_CLASSES = [getattr(s, n) for n in s.__all__ if inspect.isclass(getattr(s, n))]


def name(x):
    return type(x[-1] if isinstance(x, list) else x).__name__


def values(estimator, X):
    """Return one array for each image, whatever the estimator gives."""
    if isinstance(estimator, s.ImageRetriever):
        return list(estimator.kneighbors(X)[0])
    if is_classifier(estimator):
        return list(estimator.decision_function(X))
    return [
        x.covariances if hasattr(x, "covariances") else np.asarray(x)
        for x in estimator.transform(X)
    ]


def same(first, second):
    assert len(first) == len(second)
    for a, b in zip(first, second):
        assert_allclose(a, b, atol=1e-6)


@pytest.fixture(scope="module", params=CHAINS, ids=name)
def case(request, textures, tmp_path_factory):
    *before, estimator = clone(request.param)
    if isinstance(estimator, s.NetworkFeatures):
        path = tmp_path_factory.mktemp("network") / "tiny.onnx"
        estimator.set_params(model=tiny_networks.convolutional(path))
    tiles, y = [tile[: 40 + k] for k, tile in enumerate(textures[0][::2])], textures[1][::2]
    X = make_pipeline(*before).fit_transform(tiles, y) if before else tiles
    return estimator.fit(X, y), X, y


def test_every_public_estimator_is_covered():
    public = {
        n
        for n in s.__all__
        if inspect.isclass(getattr(s, n)) and issubclass(getattr(s, n), BaseEstimator)
    }
    assert public == set(map(name, ESTIMATORS))


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name)
@pytest.mark.parametrize(
    "check",
    [
        *(
            "estimator_cloneable",
            "estimator_repr",
            "no_attributes_set_in_init",
            "get_params_invariance",
        ),
        *("parameters_default_constructible", "set_params", "valid_tag_types", "mixin_order"),
    ],
)
def test_scikit_learns_checks_that_need_no_input(estimator, check):
    getattr(estimator_checks, f"check_{check}")(name(estimator), estimator)


def test_the_step_on_plain_matrices_passes_all_of_scikit_learns_checks():
    estimator_checks.check_estimator(s.ExponentialKernel())


def test_fit_is_repeatable_and_leaves_parameters_alone(case):
    estimator, X, y = case
    again = clone(estimator)
    before = joblib.hash(again.get_params())
    assert again.fit(X, y) is again
    assert joblib.hash(again.get_params()) == before
    same(values(again, X), values(estimator, X))
    if hasattr(again, "transform") and isinstance(output := again.fit_transform(X, y), np.ndarray):
        assert_allclose(output, estimator.transform(X), atol=1e-9)


def test_results_do_not_depend_on_the_batch(case):
    estimator, X, _ = case
    together = values(estimator, X)
    for some in ([7], [9, 2, 11, 0]):
        same(values(estimator, [X[k] for k in some]), [together[k] for k in some])


def test_a_pickle_works_and_names_only_public_classes(case):
    estimator, X, _ = case
    data = pickle.dumps(estimator)
    same(values(pickle.loads(data), X), values(estimator, X))
    strings = {argument for _, argument, _ in pickletools.genops(data) if isinstance(argument, str)}
    assert not [text for text in strings if text.startswith("skl2emg.")]


def test_unfitted_use_raises(case):
    estimator, X, _ = case
    if get_tags(estimator).requires_fit:
        with pytest.raises(NotFittedError):
            values(clone(estimator), X)
    else:
        same(values(clone(estimator), X), values(estimator, X))


def test_bad_parameters_are_named(case):
    estimator, X, y = case
    for parameter in estimator.get_params(deep=False):
        with pytest.raises(ValueError, match=parameter):
            clone(estimator).set_params(**{parameter: -1.5}).fit(X, y)


@pytest.mark.parametrize("kind", PUBLIC_CLASSES, ids=lambda kind: kind.__name__)
def test_the_source_of_a_public_class_can_be_looked_up(kind):
    assert f"class {kind.__name__}" in inspect.getsource(kind)


def test_empty_input_raises(case):
    with pytest.raises(ValueError, match=r"empty|Expected 2D"):
        values(case[0], [])


def test_tags(case):
    assert get_tags(case[0]).input_tags.pairwise == isinstance(case[0], s.ExponentialKernel)


@pytest.mark.parametrize("build", [pipelines.fisher, pipelines.matching])
def test_pandas_output_and_feature_names(textures, build):
    pipeline = build().set_output(transform="pandas")
    frame = pipeline.fit_transform(textures[0])
    assert list(frame.columns) == list(pipeline.get_feature_names_out())
    assert_array_equal(frame, build().fit_transform(textures[0]))


def test_union_works_after_pooling_and_fails_clearly_before(textures):
    union = make_union(pipelines.fisher(), pipelines.matching())
    assert (
        union.fit_transform(textures[0]).shape
        == (24, 480 + 24)
        == (24, len(union.get_feature_names_out()))
    )
    with pytest.raises(TypeError, match="FeatureUnion"):
        make_union(s.RawFeatureBank(), s.RawFeatureBank("l2ecm")).fit_transform(textures[0])


@pytest.mark.parametrize("column", ["image", ["image"]])
def test_column_transformer(texture_files, column):
    frame = pd.DataFrame({"image": texture_files[0], "depth": np.arange(24.0)})
    columns = ColumnTransformer([("pixels", pipelines.fisher(), column)], remainder="passthrough")
    assert_array_equal(
        columns.fit_transform(frame),
        np.c_[pipelines.fisher().fit_transform(frame["image"]), frame["depth"]],
    )
    assert len(columns.get_feature_names_out()) == 481


@pytest.mark.parametrize("search", [GridSearchCV, HalvingGridSearchCV])
@pytest.mark.parametrize(
    "pipeline", [pipelines.fisher(LinearSVC()), pipelines.matching(SVC(kernel="precomputed"))]
)
def test_parallel_searches_on_files_with_string_labels(texture_files, search, pipeline):
    grid = {"localgaussianextractor__patch_size": [12, (12, 16)]}
    found = search(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(*texture_files)
    assert found.best_score_ > 0.9
    assert set(found.predict(texture_files[0])) == {"brick", "grass", "gravel"}


def test_saved_models_hold_no_images_and_load_without_them(texture_files, textures, tmp_path):
    (paths, y), tiles = texture_files, textures[0][::5]
    models = [
        pipelines.fisher(LinearSVC()),
        pipelines.matching(SVC(kernel="precomputed")),
        s.SREMDClassifier(),
        s.L2EMGClassifier(),
    ]
    expected = [model.fit(paths[::2], y[::2]).decision_function(tiles) for model in models]
    joblib.dump([*models, clone(models[1]).fit(*textures)], stream := io.BytesIO())
    assert b".png" not in stream.getvalue()
    assert textures[0][0][0].tobytes() not in stream.getvalue()
    retriever = s.ImageRetriever().fit(paths)
    joblib.dump(
        (models, retriever, tiles, expected, retriever.kneighbors(tiles)), tmp_path / "saved"
    )
    for path in tmp_path.glob("*.png"):
        path.unlink()
    script = """
import sys, joblib, numpy as np
models, retriever, tiles, expected, neighbours = joblib.load(sys.argv[1])
np.testing.assert_allclose([m.decision_function(tiles) for m in models], expected, atol=1e-6)
np.testing.assert_allclose(retriever.kneighbors(tiles), neighbours, atol=1e-6)
assert retriever.names_[5].endswith("5.png")
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "saved"], check=True)
