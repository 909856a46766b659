import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from numba.extending import overload

import skl2emg as s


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


@pytest.mark.parametrize("was_enabled", [True, False])
@pytest.mark.parametrize("module", ["skl2emg._numerics", "elsewhere"])
def test_the_collector_rests_only_while_the_package_compiles(was_enabled, module):
    seen = []

    def report():
        pass

    @overload(report)
    def _():
        seen.append(gc.isenabled())
        return lambda: None

    def loop():
        report()

    loop.__module__ = module
    if not was_enabled:
        gc.disable()
    try:
        numba.njit(loop)()
        assert gc.isenabled() == was_enabled
    finally:
        gc.enable()
    assert seen[0] == (was_enabled and module == "elsewhere")
