"""Gao's comparison of NS, NBKM, KBLA and IKBLA, with dkernel's default method beside them.

    python examples/gao.py FOLDER [REPEATS]

Each CSV file in the folder is one data set, whose column `label` is left out. The tables are
printed as Markdown, and hold the median of ‖W − W̃‖²_F with 50 columns.
"""

import sys
from pathlib import Path

import numpy as np

import dkernel as dk

METHODS = {"ns": "NS", "uniform": "NBKM", "kbla": "KBLA", "ikbla": "IKBLA", "adaptive": "adaptive"}
COLUMNS = 50
#: The paper's scale factor, which is 1 / γ.
T = 0.5


def as_published(x):
    return dk.KernelMatrix(x, gamma=1 / T)


def to_unit_range(x):
    spread = np.ptp(x, axis=0)
    return dk.KernelMatrix((x - x.min(axis=0)) / np.where(spread > 0, spread, 1), gamma=1 / T)


def standardised(x):
    spread = x.std(axis=0)
    return dk.KernelMatrix((x - x.mean(axis=0)) / np.where(spread > 0, spread, 1))


SETTINGS = {
    "As published: unscaled, t = 0.5": as_published,
    "Scaled to [0, 1], t = 0.5": to_unit_range,
    "Standardised, median γ": standardised,
}


def print_row(*cells):
    print("|", " | ".join(cells), "|")


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main(folder, repeats=10):
    paths = sorted(Path(folder).glob("*.csv"))
    if not paths:
        sys.exit(f"There are no CSV files in {folder}.")
    sets = {path.stem: np.asarray(dk.read_table(path, label="label").X, float) for path in paths}
    for title, make_matrix in SETTINGS.items():
        print(f"### {title}\n")
        print_row("Set", "n", "‖W‖²", *METHODS.values())
        print_row("---", *["--:"] * (len(METHODS) + 2))
        for name, x in sorted(sets.items(), key=lambda pair: len(pair[1])):
            W = make_matrix(x)
            table = dk.compare(W, COLUMNS, methods=list(METHODS), repeats=int(repeats), best=False)
            numbers = len(x), np.sum(W.column_norms() ** 2), *table["squared_error"]
            print_row(name.replace("|", "\\|"), *map(number, numbers))
        print()


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
