"""Models decode each file once, within a bound on memory."""

import pickle
import weakref
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage import data

import skl2emg as s
from skl2emg._engine import _holding, held_batches
from skl2emg._io import as_sources
from skl2emg._io._pillow import PillowFile

SIDE = 48


@pytest.fixture
def files(tmp_path):
    """Four colour tiles, and then a field that is too wide to be measured whole."""
    tiles = [data.coffee()[100 : 100 + SIDE, left : left + SIDE] for left in range(0, 400, 100)]
    paths = [str(tmp_path / f"{k}.png") for k in range(5)]
    for path, image in zip(paths, [*tiles, data.coffee()[:300, :300]]):
        Image.fromarray(image).save(path)
    return paths


@pytest.fixture
def decodings(monkeypatch):
    counts = Counter()
    read = PillowFile.read

    def counted(self):
        counts[self._file.name] += 1
        return read(self)

    monkeypatch.setattr(PillowFile, "read", counted)
    return counts


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (s.SREMDClassifier(max_side=SIDE), "decision_function"),
        (s.L2EMGClassifier(), "decision_function"),
        (s.ImageRetriever(max_side=SIDE), "pairwise_distances"),
    ],
)
def test_each_call_decodes_a_file_once(model, method, files, decodings):
    model.fit(files[:4], [0, 0, 1, 1])
    assert decodings == dict.fromkeys(files[:4], 1)
    decodings.clear()
    found = getattr(model, method)(files)
    assert decodings == dict.fromkeys(files, 1)
    arrays = [np.asarray(Image.open(path)) for path in files]
    assert_allclose(found, getattr(model, method)(arrays), atol=1e-9)


def test_the_detector_decodes_a_file_once(files, decodings):
    detector = s.DefectDetector().fit(files[:4])
    detector.anomaly_maps(files[4:])
    assert decodings == dict.fromkeys(files, 1)


def test_a_batch_fits_the_memory_and_frees_it(files, monkeypatch):
    monkeypatch.setattr(_holding, "_BYTES_PER_THREAD", 3 * SIDE * SIDE * 3)
    sources = as_sources(files)
    assert [len(batch) for batch in held_batches(sources, 1, max_images=9)] == [3, 1, 1]
    assert [len(batch) for batch in held_batches(sources, 1, max_images=2)] == [2, 2, 1]

    batches = held_batches(sources, 1, max_images=9)
    pixels = weakref.ref(next(batches)[0].read().values)
    next(batches)
    assert pixels() is None


def test_batches_do_not_change_predictions(files, monkeypatch):
    model = s.SREMDClassifier(n_jobs=1).fit(files[:4], [0, 0, 1, 1])
    expected = model.decision_function(files)
    monkeypatch.setattr(_holding, "_BYTES_PER_THREAD", 1)
    assert_allclose(model.decision_function(files), expected, atol=1e-9)


def test_pixels_are_not_sent_to_other_processes(files):
    source = as_sources(files)[-1].held()
    pixels = source.read().values
    sent = pickle.dumps(source)
    assert len(sent) < pixels.nbytes / 10
    assert_array_equal(pickle.loads(sent).read().values, pixels)
