import _thread
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import joblib
import numpy as np
import pipelines
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from PIL import Image
from skimage import data
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from threadpoolctl import threadpool_info, threadpool_limits

import skl2emg as s
from skl2emg._engine import _executor
from skl2emg._engine._workers import find_workers
from skl2emg._matching import _index


@pytest.fixture
def mixed(texture_files, tmp_path):
    """Small files, and one that is large enough to be shared between workers."""
    Image.fromarray(np.tile(data.camera(), (2, 3))[:700, :1100]).save(tmp_path / "large.png")
    return [*texture_files[0][::3], str(tmp_path / "large.png")]


def both(images, **running):
    return np.c_[
        pipelines.fisher(**running).fit_transform(images),
        pipelines.matching(**running).fit_transform(images),
    ]


@pytest.mark.parametrize("backend", ["threading", "loky", "multiprocessing"])
def test_results_are_identical_on_every_backend(mixed, backend):
    expected = both(mixed, n_jobs=1)
    with joblib.parallel_config(backend=backend, n_jobs=3 if backend == "threading" else 2):
        assert_array_equal(both(mixed), expected)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_works_after_opencv_has_used_threads(mixed):
    cv2.GaussianBlur(np.zeros((2000, 2000), np.float32), (9, 9), 2)
    expected = both(mixed)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(both, [mixed]).get(120), expected)


def test_dask_gives_identical_results_even_if_a_worker_dies(mixed, tmp_path):
    marker, parent = tmp_path / "died", os.getpid()

    def fatal(image):
        if os.getpid() != parent and not marker.exists():
            marker.touch()
            os._exit(1)
        return np.dstack([image, image**2])

    expected, dying = both(mixed), pipelines.fisher().set_params(rawfeaturebank__features=fatal)
    survived = dying.fit_transform(mixed)
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        assert_array_equal(both(mixed), expected)
        assert_array_equal(dying.fit_transform(mixed), survived)
    assert marker.exists()


def test_the_default_number_of_workers_follows_the_environment():
    with threadpool_limits(1):
        assert find_workers(None) == (1, True)
        with joblib.parallel_config(n_jobs=3):
            assert find_workers(None) == (min(3, joblib.cpu_count()), True)
        assert find_workers(-1) == (joblib.cpu_count(), True)
    with threadpool_limits(2):
        assert find_workers(None) == (2, True)


def test_overlapping_calls_restore_the_thread_settings(textures):
    before = threadpool_info(), cv2.getNumThreads()
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(both, [textures[0]] * 3)
    with pytest.raises(ValueError, match="too little data"):
        pipelines.fisher().fit([np.full((20, 20), np.nan)])
    assert_array_equal(others, [first, first])
    assert (threadpool_info(), cv2.getNumThreads()) == before


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_abandons_the_remaining_images(textures, n_jobs, request):
    # A shell starts its background jobs with the signal ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    seen, lock = [], threading.Lock()

    def features(image):
        with lock:
            seen.append(None)
            if len(seen) == 5:
                _thread.interrupt_main()
        return image

    with pytest.raises(KeyboardInterrupt):
        s.MixtureExtractor(n_jobs=n_jobs).fit([np.zeros((9, 1))]).transform(
            s.RawFeatureBank(features).fit_transform(textures[0] * 20)
        )
    assert len(seen) < 30


def test_verbose_shows_progress(textures, capsys):
    pipelines.fisher().fit_transform(textures[0])
    assert not capsys.readouterr().err
    pipelines.fisher(verbose=1).fit_transform(textures[0])
    assert "SpatialPyramidPooler" in capsys.readouterr().err


def test_memory_does_not_grow_with_the_number_of_images(texture_files):
    pipeline, peaks = pipelines.fisher(n_jobs=1).fit(texture_files[0]), []
    for copies in (1, 20):
        tracemalloc.start()
        output = pipeline.transform(texture_files[0] * copies)
        peaks.append(tracemalloc.get_traced_memory()[1] - output.nbytes)
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1e6  # The descriptors alone would take 50 MB.


def test_a_result_that_cannot_fit_is_refused(textures):
    codes = s.VQEncoder(2000).fit_transform(s.RawFeatureBank().fit_transform(textures[0][:1]))
    with pytest.raises(MemoryError, match=r"GB.*fewer levels"):
        s.SpatialPyramidPooler([1000]).transform(codes * 1000)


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


def run_copy(folder, script, **environment):
    environment = {**os.environ, "PYTHONPATH": str(folder), "NUMBA_CACHE_DIR": "", **environment}
    command = [sys.executable, "-c", "import numpy as np, skl2emg\n" + script]
    return subprocess.run(
        command, cwd=folder, env=environment, check=True, capture_output=True, text=True
    ).stdout


def test_compiled_code_follows_edits_and_needs_no_writable_folder(tmp_path):
    package = shutil.copytree(
        Path(s.__file__).parent, tmp_path / "skl2emg", ignore=shutil.ignore_patterns("__pycache__")
    )
    script = "print(skl2emg._numerics.Words(np.eye(2)).nearest(np.array([[0, 1]])).item())"
    script += ";from skl2emg._numerics._nearest import _search as k; print(len(k.stats.cache_hits))"
    assert [run_copy(tmp_path, script).split() for _ in range(2)] == [["1", "0"], ["1", "1"]]
    for name in ("_compute/_simd.py", "_transport/_forest.py"):
        with (package / name).open("a") as file:
            file.write("# An edit to another file.\n")
        assert run_copy(tmp_path, script).split() == ["1", "0"]
    for folder in list(package.rglob("__pycache__")):  # Even root cannot write below a file.
        shutil.rmtree(folder)
        folder.touch()
    nowhere = str(package / "py.typed")
    assert run_copy(tmp_path, script, HOME=nowhere, XDG_CACHE_HOME=nowhere).split() == ["1", "0"]
