import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import skl2emg

ROOT = Path(skl2emg.__file__).parent
# A folder imports only from lower rows.
ROWS = [
    {"_compute"},
    {"_numerics"},
    {"geometry"},
    {"_transport"},
    {"_io"},
    {"_engine"},
    {"_mixtures", "_encoding", "_features"},
    {"_matching", "metrics"},
    {"_models"},
    {"datasets", "plotting"},
]
# These libraries are known to one folder only.
OWNERS = {
    "numba": "_compute",
    "llvmlite": "_compute",
    "cupy": "_compute",
    "threadpoolctl": "_engine",
    "tqdm": "_engine",
    "concurrent": "_engine",
    "tifffile": "_io",
}
MODULES = sorted(set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"})


def imported(path):
    """Yield the parts of each dotted name that a file imports."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Imports are absolute."
            yield from ([*node.module.split("."), alias.name] for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def exports(folder):
    return importlib.import_module(f"skl2emg.{folder}").__all__


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_a_folder_imports_only_what_lower_ones_export(path):
    own = path.relative_to(ROOT).parts[0].removesuffix(".py")
    [row] = [index for index, folders in enumerate(ROWS) if own in folders]
    lower = set().union(*ROWS[:row])
    for package, *rest in imported(path):
        assert OWNERS.get(package, own) == own
        if package == "skl2emg" and rest[0] != own:
            assert rest[0] in lower
            assert len(rest) == 2, f"{'.'.join(rest)} is in a private module."
            assert rest[1] in exports(rest[0])
        elif package == "sklearn":
            assert not [part for part in rest if part.startswith("_")]


def test_the_tests_mirror_the_package():
    folders = {path.parent.name.lstrip("_") for path in ROOT.glob("*/__init__.py")}
    tested = {path.parent.name for path in Path(__file__).parent.glob("*/**/test_*.py")}
    assert folders <= tested


def test_importing_loads_nothing_optional_or_slow():
    script = "import sys, skl2emg; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    ).stdout.split()
    assert not {
        "cupy",
        "numba.cuda",
        "matplotlib",
        "dask",
        "ot",
        "skimage",
        "torch",
        "onnxruntime",
    } & set(loaded)


def test_the_speed_benchmark_names_every_public_estimator_and_function():
    timings = (ROOT.parent / "examples" / "benchmarks").glob("timings/*.py")
    words = set(re.findall(r"\w+", "".join(path.read_text() for path in timings)))
    values = {"Codes", "Descriptors", "FeatureMap", "LocalGaussians", "Mixture"}
    public = {name for name in skl2emg.__all__ if callable(getattr(skl2emg, name))} - values
    public |= {name for name in skl2emg.geometry.__all__ if name.islower()}
    public |= {name for name in vars(skl2emg.datasets) if name.startswith("load_")}
    public |= {name for name in vars(skl2emg.plotting) if name.startswith("plot_")}
    assert public <= words
