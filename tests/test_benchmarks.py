"""The manual's benchmark pages and the tables that the benchmark commands write."""

import csv
import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
SCRIPTS = ROOT / "examples" / "benchmarks"

pytestmark = pytest.mark.skipif(not DOCS.exists(), reason="The source archive has no manual.")


def test_the_pages_include_exactly_the_tables_that_were_written():
    pages = [DOCS / "benchmarks.rst", *DOCS.glob("benchmarks/*.rst")]
    included = {
        page.parent / name
        for page in pages
        for name in re.findall(r"^ +:file: (\S+)$", page.read_text("utf-8"), re.MULTILINE)
    }
    assert included == set(DOCS.glob("benchmarks/tables/*.csv"))


def test_the_readmes_own_figures_stand_in_the_tables():
    written = set()
    for path in DOCS.glob("benchmarks/tables/*.csv"):
        if not path.name.startswith(("speed-", "avx2-", "ablation-")):
            written.update(*csv.reader(path.read_text("utf-8").splitlines()))
    section = (ROOT / "README.md").read_text("utf-8").split("## What to expect")[1].split("##")[0]
    rows = [line.split("|") for line in section.splitlines() if line.startswith("|")]
    quoted = {figure for row in rows for figure in re.findall(r"\d+\.\d+", " ".join(row[-3:]))}
    assert len(quoted) > 10
    assert quoted <= written


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Return a function that runs a small experiment, whose tables go to tmp_path."""
    monkeypatch.syspath_prepend(SCRIPTS)
    import tables

    monkeypatch.setattr(tables, "FOLDER", tmp_path)
    main = runpy.run_path(str(SCRIPTS / "common.py"))["main"]

    def two_parts(options):
        """An experiment with two tables."""
        tables.add_row({"Model": "a, b", "Time": tables.rounded(12_345)})
        tables.add_row({"Model": "c", "Time": tables.rounded(0.09996), "Share": tables.percent(1)})
        tables.add_row({"Set": "d"}, part="sets")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["script.py", *arguments])
        main([two_parts], "A script.", needs_data=False)

    return run


def test_publishing_writes_a_file_for_each_table(run, tmp_path):
    run("--publish")
    found = {path.name: [*csv.reader(path.read_text().splitlines())] for path in tmp_path.iterdir()}
    assert found == {
        "script-two-parts.csv": [
            ["Model", "Time", "Share"],
            ["a, b", "12,300", ""],
            ["c", "0.100", "100.0"],
        ],
        "script-two-parts-sets.csv": [["Set"], ["d"]],
    }


def test_a_trial_writes_nothing(run, tmp_path, capsys):
    run("--splits", "1")
    assert "12,300" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        run("--splits", "1", "--publish")
    assert not any(tmp_path.iterdir())
