"""The tables that experiments print, and that the manual includes as CSV files.

An experiment calls ``add_row``. Once it has finished, ``common.main`` takes its rows and, with
``--publish``, writes them to ``docs/benchmarks/tables/SCRIPT-EXPERIMENT.csv``.
"""

import csv
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / "docs" / "benchmarks" / "tables"
# For printing: the first column holds a label, and the others mostly figures.
LABEL_WIDTH = 44
FIGURE_WIDTH = 10

Row = dict[str, object]
# The running experiment's rows, for each of its tables.
_rows: dict[str, list[Row]] = {}


def add_row(row: Row, part: str = "") -> None:
    """Print a row, which maps each column's heading to its cell, and keep it for the table.

    An experiment with several tables names them by ``part``, which ends their files' names.
    """
    rows = _rows.setdefault(part, [])
    if not rows or list(row) != list(rows[-1]):
        _print(row.keys(), headings=row.keys())
    _print(row.values(), headings=row.keys())
    rows.append(row)


def _print(cells, headings) -> None:
    label, *figures = map(str, cells)
    widths = [max(len(heading), FIGURE_WIDTH) for heading in headings][1:]
    print(label.ljust(LABEL_WIDTH), *map(str.rjust, figures, widths), sep="  ", flush=True)


def take() -> dict[str, list[Row]]:
    """Return the rows of each part that were added since the last call."""
    taken = _rows.copy()
    _rows.clear()
    return taken


def write(name: str, parts: dict[str, list[Row]]) -> None:
    """Write a file for each part. A cell that a row lacks stays empty."""
    FOLDER.mkdir(exist_ok=True)
    for part, rows in parts.items():
        path = FOLDER / (f"{name}-{part}.csv" if part else f"{name}.csv")
        headings = dict.fromkeys(heading for row in rows for heading in row)
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(headings), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
        print(f"Wrote {path}", flush=True)


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def rounded(value: float, digits: int = 3) -> str:
    """Return a number to some significant digits, without an exponent: 0.0123, 1.23 or 12,300."""
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    decimals = max(digits - 1 - int(exponent), 0)
    return f"{float(mantissa) * 10 ** int(exponent):,.{decimals}f}"
