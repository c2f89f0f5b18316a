"""One picture of all the races, with a dot for each."""

import re

import matplotlib.pyplot as plt
import numpy as np

FAMILIES = {
    "matrices": "Matrices",
    "lowrank": "Low rank",
    "neighbors": "Neighbours",
    "density": "Densities",
    "regression": "Learning",
    "learning": "Learning",
    "clustering": "Learning",
    "corners": "Every call",
    "features": "Every call",
    "commands": "Commands",
}


def is_race(name, figure):
    """A race's detail gives times. One case races dkernel against itself."""
    timed = figure.unit == "×" and not figure.at_most and re.search(r"\d m?s\b", figure.detail)
    return bool(timed) and name != "neighbors/density-cells"


def draw(figures, path):
    """`figures` has a list for each case. Races whose target is under 2× are left out.

    Where a case races one work twice, the second time "against" a stronger peer, that one counts.
    """
    rows = {family: {} for family in FAMILIES.values()}
    for name, each in figures.items():
        for figure in each:
            if is_race(name, figure) and figure.target >= 2:
                work = name, figure.work.partition(", against")[0], figure.column
                rows[FAMILIES[name.partition("/")[0]]][work] = figure.value
    picture, axes = plt.subplots(figsize=(8, 3.6), layout="constrained")
    rng = np.random.default_rng(0)
    for height, row in enumerate(rows.values()):
        ratios = np.array(list(row.values())).clip(max=100)
        heights = height + rng.uniform(-0.22, 0.22, len(ratios))
        axes.scatter(ratios, heights, 16, np.where(ratios >= 2, "C0", "C1"), alpha=0.7, lw=0)
    axes.axvline(1, color="black", lw=0.8)
    axes.axvline(2, color="black", lw=0.8, ls=":")
    axes.set(xscale="log", xlabel="Times faster than the fastest peer")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50, 100], [0.5, 1, 2, 5, 10, 20, 50, "100+"])
    axes.set_yticks(range(len(rows)), [f"{family} ({len(row)})" for family, row in rows.items()])
    axes.invert_yaxis()
    picture.savefig(path, dpi=110)
