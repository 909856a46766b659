import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from skl2emg._engine import _threads, single_threaded


class Blas:
    """A library that starts with eight threads, and keeps its limit for each thread or for all."""

    def __init__(self, per_thread):
        self.state = threading.local() if per_thread else self

    def get_num_threads(self):
        return getattr(self.state, "limit", 8)

    def set_num_threads(self, n_threads):
        self.state.limit = n_threads


@pytest.fixture
def libraries(monkeypatch):
    both = [Blas(per_thread=True), Blas(per_thread=False)]
    monkeypatch.setattr(_threads, "_blas_libraries", lambda: both)
    return both


@pytest.fixture
def in_worker():
    """Call a function on one other thread, always the same."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def limits():
    return list(_threads._get_limits().values())


def test_each_worker_lowers_and_restores_its_own_limit(libraries, in_worker):
    with single_threaded:
        assert in_worker(limits) == [8, 1]
        in_worker(single_threaded.__enter__)
        assert limits() == in_worker(limits) == [1, 1]
        in_worker(single_threaded.__exit__)
        assert limits() == [1, 1]
    assert limits() == in_worker(limits) == [8, 8]


def test_the_first_thread_may_leave_before_the_last(libraries, in_worker):
    libraries[0].set_num_threads(3)
    with single_threaded:
        in_worker(single_threaded.__enter__)
    assert limits() == [3, 1]
    assert in_worker(limits) == [1, 1]
    in_worker(single_threaded.__exit__)
    assert limits() == [3, 8]
    assert in_worker(limits) == [8, 8]


def test_nested_blocks_restore_only_at_the_end_even_after_an_error(libraries):
    with pytest.raises(ZeroDivisionError), single_threaded:
        with single_threaded:
            pass
        assert limits() == [1, 1]
        raise ZeroDivisionError
    assert limits() == [8, 8]


def test_real_libraries_are_restored_by_another_thread(in_worker):
    original = threadpool_limits(2, "blas")
    try:
        in_worker(single_threaded.__enter__)  # It must also restore a limit that it did not set.
        in_worker(single_threaded.__exit__)
        before = threadpool_info(), cv2.getNumThreads()
        with single_threaded:
            in_worker(single_threaded.__enter__)
        assert set(in_worker(limits)) <= {1}
        assert cv2.getNumThreads() == 1
        in_worker(single_threaded.__exit__)
        assert (threadpool_info(), cv2.getNumThreads()) == before
    finally:
        original.restore_original_limits()


@pytest.mark.parametrize(("quota", "expected"), [(3, 3), (64, 8)])
def test_workers_are_bounded_by_blas_and_by_the_quota(libraries, monkeypatch, quota, expected):
    monkeypatch.setattr(_threads, "count_cpus", lambda: quota)
    assert single_threaded.allowed() == expected
    with single_threaded:
        assert single_threaded.allowed() == expected


@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [
        ("OMP_NUM_THREADS", "1", 1),
        ("OMP_NUM_THREADS", "3,2", 3),
        ("OMP_NUM_THREADS", "99", 10),
        ("OMP_NUM_THREADS", "", 10),
        ("OMP_NUM_THREADS", "0", 10),
        ("VECLIB_MAXIMUM_THREADS", "2", 2),
    ],
)
def test_without_a_visible_blas_the_environment_decides(monkeypatch, variable, value, expected):
    monkeypatch.setattr(_threads, "_blas_libraries", list)
    monkeypatch.setattr(_threads, "count_cpus", lambda: 10)
    for name in _threads._LIMIT_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, value)
    assert single_threaded.allowed() == expected
