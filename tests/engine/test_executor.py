import _thread
import gc
import multiprocessing
import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import cv2
import joblib
import numpy as np
import pipelines
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from PIL import Image
from pipelines import both
from skimage import data
from threadpoolctl import threadpool_info, threadpool_limits

import skl2emg as s
from skl2emg._engine import Sample
from skl2emg._engine._work import Job, assign
from skl2emg._engine._workers import Workers, find_workers


@pytest.fixture
def mixed(texture_files, tmp_path):
    """Small files, and one that is large enough to be shared between workers."""
    Image.fromarray(np.tile(data.camera(), (2, 3))[:700, :1100]).save(tmp_path / "large.png")
    return [*texture_files[0][::3], str(tmp_path / "large.png")]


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


def test_decoded_images_are_freed_without_the_garbage_collector(mixed, request):
    pipeline = pipelines.matching(n_jobs=1).set_params(rawfeaturebank__scales=(1, 0.5, 0.1))
    pipeline.fit(mixed)
    gc.disable()
    request.addfinalizer(gc.enable)
    tracemalloc.start()
    pipeline.transform(mixed * 2)
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert left < 500_000  # The large image alone has 770,000 pixels.


def test_a_result_that_cannot_fit_is_refused(textures):
    codes = s.VQEncoder(2000).fit_transform(s.RawFeatureBank().fit_transform(textures[0][:1]))
    with pytest.raises(MemoryError, match=r"GB.*fewer levels"):
        s.SpatialPyramidPooler([1000]).transform(codes * 1000)


def test_threads_share_only_the_images_that_would_leave_them_idle(rng):
    images = rng.integers(0, 256, (12, 400, 600), np.uint8)
    reduction = Sample(10, 0, None)
    jobs = [Job(item, reduction) for item in s.RawFeatureBank().fit_transform(images)]
    assignments = assign(jobs, Workers(2, are_threads=True), "cpu")
    assert [len(one.tasks()) > 1 for one in assignments] == [False] * 10 + [True] * 2
