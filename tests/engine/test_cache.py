import shutil
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pipelines
import pytest
from numpy.testing import assert_array_equal
from pipelines import both
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from skl2emg._engine import _cache, _executor
from skl2emg._matching import _index


@pytest.fixture
def work(monkeypatch):
    """Count the images that are reduced, and the blocks of distances that are solved."""
    counts = {"images": 0, "blocks": 0}
    assign = _executor.assign

    def counting_assign(jobs, *settings):
        counts["images"] += len(jobs)
        return assign(jobs, *settings)

    def counted(name, function):
        def call(*arguments):
            counts[name] += 1
            return function(*arguments)

        return call

    monkeypatch.setattr(_executor, "assign", counting_assign)
    monkeypatch.setattr(_index, "_block", counted("blocks", _index._block))
    return counts


def test_a_search_does_the_work_of_one_candidate(texture_files, tmp_path, work):
    def search(folder, gammas, Cs):
        work.update(images=0, blocks=0)
        pipeline = pipelines.matching(SVC(kernel="precomputed"), memory=folder, n_jobs=1)
        grid = {"sremdkernel__gamma": gammas, "svc__C": Cs}
        scores = (
            GridSearchCV(pipeline, grid, cv=2, refit=False)
            .fit(*texture_files)
            .cv_results_["mean_test_score"]
        )
        return dict(work), scores[0]

    assert search(tmp_path / "a", [1], [1]) == search(
        joblib.Memory(tmp_path / "b"), [1, 2, 3], [1, 10]
    )


def test_the_cache_follows_content_and_survives_damage(texture_files, tmp_path, work):
    paths, folder = texture_files[0][:6], tmp_path / "cache"
    pipeline = pipelines.fisher(memory=folder, n_jobs=1)
    expected = pipeline.fit_transform(paths)
    work["images"] = 0
    assert_array_equal(pipeline.fit_transform(paths), expected)
    assert work["images"] == 0
    shutil.copy2(paths[1], paths[0])
    assert_array_equal(pipeline.transform(paths)[0], expected[1])
    assert work["images"] == 0
    for k, entry in enumerate(folder.rglob("output.pkl")):
        stored = entry.read_bytes()
        entry.write_bytes(stored[:-20] if k % 2 else stored[:-40] + bytes(20) + stored[-20:])
    assert_array_equal(pipeline.transform(paths[1:]), expected[1:])
    pipeline.set_params(localgaussianextractor__reg_covar=1e-4)
    assert not np.allclose(pipeline.transform(paths[1:]), expected[1:])


def test_a_rerun_picks_up_after_a_failure(texture_files, tmp_path, work):
    paths = texture_files[0]
    pipeline = pipelines.fisher(memory=tmp_path / "cache", n_jobs=1).fit(paths)
    with pytest.raises(ValueError, match="too little data"):
        pipeline.transform([*paths[:20], np.full((20, 20), np.nan)])
    work["images"] = 0
    pipeline.transform(paths)
    assert work["images"] == 4


def test_a_full_disk_and_concurrent_runs_leave_no_wrong_entry(textures, tmp_path, monkeypatch):
    def full(value, file, **_):
        file.write(b"\x80")
        raise OSError(28, "No space left on device")

    expected = both(textures[0])
    with monkeypatch.context() as patch:
        patch.setattr("joblib.numpy_pickle.dump", full)
        with pytest.warns(Warning, match="No space"):
            assert_array_equal(both(textures[0], memory=tmp_path), expected)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: both(textures[0], memory=tmp_path), range(3)))
    assert_array_equal(results, [expected] * 3)


def test_a_callable_needs_a_key_to_be_cached(textures, tmp_path):
    def features(image):
        return np.dstack([image, image**power])

    pipeline = pipelines.fisher(memory=tmp_path).set_params(rawfeaturebank__features=features)
    power = 2
    with pytest.raises(ValueError, match="cache_key"):
        pipeline.fit(textures[0])
    features.cache_key = "square"
    squares = pipeline.fit_transform(textures[0])
    power, features.cache_key = 3, "cube"
    assert not np.allclose(pipeline.fit_transform(textures[0]), squares)


def test_only_a_change_of_code_retires_the_cache(tmp_path, monkeypatch):
    (module := tmp_path / "_features" / "_one.py").parent.mkdir()
    monkeypatch.setattr(_cache, "_PACKAGE", tmp_path)

    def digest(source):
        module.write_text(source)
        return _cache._code_digest.__wrapped__()

    plain = digest("def f(x):\n    return x + 1\n")
    assert (
        digest('"""A module."""\n\n\ndef f(x):\n    """Add."""\n    return x + 1  # One.\n')
        == plain
    )
    assert digest("def f(x):\n    return x + 2\n") != plain
