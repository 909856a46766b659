import json
import subprocess
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

import joblib
import pipelines
import pytest
from gpu import parity
from numpy.testing import assert_allclose

from skl2emg._compute._devices import get_device

HERE = Path(__file__).parents[1] / "gpu"


def has_gpu():
    try:
        return bool(get_device("cuda"))
    except RuntimeError:
        return False


def count(model, *cases):
    command = [sys.executable, HERE / "count.py", model, *cases]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return [json.loads(line) for line in printed.splitlines()]


def test_the_device_path_in_the_simulator(tmp_path):
    subprocess.run([sys.executable, HERE / "simulate.py", tmp_path / "fitted"], check=True)
    with nullcontext() if has_gpu() else pytest.warns(UserWarning, match='now uses "cpu"'):
        pipeline, images, expected = joblib.load(tmp_path / "fitted")
    assert_allclose(pipeline.transform(images), expected, atol=3e-3)


def test_whole_models_on_stacks_of_several_chunks():
    subprocess.run([sys.executable, HERE / "models.py"], check=True)


def test_the_fisher_pipeline_shares_its_calls_and_stays_within_the_card():
    one_thread, many_threads, small_card = count("fisher", "80:1", "80:16", "4:16")
    for counts in (one_thread, many_threads):
        assert counts["calls"] <= 10
        assert counts["synchronisations"] <= 0.1
    assert many_threads["calls"] > one_thread["calls"]  # They do share the images.
    assert small_card["peak gigabytes"] <= 3


def test_a_preset_shares_its_calls():
    [counts] = count("L2EMGClassifier", "80:1")
    assert counts["calls"] <= 40
    assert counts["synchronisations"] <= 0.1


@pytest.mark.skipif(not find_spec("numba_cuda"), reason="needs numba-cuda and its toolkit")
def test_every_kernel_compiles_to_ptx():
    compiled = subprocess.run(
        [sys.executable, HERE / "compile_ptx.py"], check=True, stdout=subprocess.PIPE, text=True
    )
    assert len(compiled.stdout.split()) == 16


def test_on_real_hardware():
    if not has_gpu():
        pytest.skip("needs a GPU")
    pipeline, images, expected = parity.check(side=96, patch_size=16)
    assert_allclose(
        pipeline.set_params(fishervectorencoder__device="cpu").transform(images),
        expected,
        atol=3e-3,
    )


def test_without_a_gpu_it_says_what_to_install(textures):
    if has_gpu():
        pytest.skip("there is a GPU")
    with pytest.raises(RuntimeError, match=r"pip install .*\[cuda\]"):
        pipelines.fisher(device="cuda").fit(textures[0])
