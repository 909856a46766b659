import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import skl2emg

ROOT = Path(skl2emg.__file__).parent
# A folder imports only from those before it.
ORDER = [
    *("_compute", "_numerics", "geometry", "_transport", "_io", "_engine"),
    *("_mixtures", "_encoding", "_features", "_matching", "metrics", "_models"),
    *("datasets", "plotting"),
]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize(
    "path",
    sorted(set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"}),
    ids=lambda p: str(p.relative_to(ROOT)),
)
def test_imports_follow_the_layers(path):
    own = path.relative_to(ROOT).parts[0].removesuffix(".py")
    allowed = {*ORDER[: ORDER.index(own)]}
    names = [name.split(".") for name in imported(path)]
    assert {parts[1] for parts in names if parts[0] == "skl2emg"} <= {own, *allowed}
    if own != "_engine":
        assert not {parts[0] for parts in names} & {"threadpoolctl", "tqdm", "concurrent"}


def test_importing_loads_nothing_optional_or_slow():
    script = "import sys, skl2emg; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    ).stdout.split()
    assert not {"cupy", "numba.cuda", "matplotlib", "dask", "ot", "skimage"} & set(loaded)


def test_the_speed_benchmark_names_every_public_estimator_and_function():
    timings = (ROOT.parent / "examples" / "benchmarks").glob("timings/*.py")
    words = set(re.findall(r"\w+", "".join(path.read_text() for path in timings)))
    values = {"Codes", "Descriptors", "FeatureMap", "LocalGaussians", "Mixture"}
    public = {name for name in skl2emg.__all__ if callable(getattr(skl2emg, name))} - values
    public |= {name for name in skl2emg.geometry.__all__ if name.islower()}
    public |= {name for name in vars(skl2emg.datasets) if name.startswith("load_")}
    public |= {name for name in vars(skl2emg.plotting) if name.startswith("plot_")}
    assert public <= words
