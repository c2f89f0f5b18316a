"""Predictions against the truth."""

import numpy as np
from matplotlib.figure import Figure

from dkernel.cli.plots import name_axes, single_panel
from dkernel.cli.report import escape_controls
from dkernel.tables.table import Table

#: The most classes that are named, and the most whose counts are written in their cells.
_NAMED, _COUNTED = 40, 15


def against_truth(table: Table, subject: str, truth: np.ndarray, predictions: np.ndarray) -> Figure:
    figure, axes, _ = single_panel(table, subject)
    opacity = float(np.clip(25 / np.sqrt(len(truth)), 0.25, 0.8))
    axes.scatter(truth, predictions, s=10, alpha=opacity, linewidths=0)
    middle = np.median(truth)
    axes.axline((middle, middle), slope=1, color="black", linewidth=0.8)
    name_axes(axes, xlabel=f"true {table.label}", ylabel=f"predicted {table.label}")
    return figure


def confusion(table: Table, subject: str, counts: dict[str, dict[str, int]]) -> Figure:
    """A row for each true class, coloured by the share of it that went to each prediction."""
    figure, axes, _ = single_panel(table, subject)
    names = list(dict.fromkeys([*counts, *(name for row in counts.values() for name in row)]))
    cells = np.array([[row.get(name, 0) for name in names] for row in counts.values()])
    shares = cells / cells.sum(axis=1, keepdims=True)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="share of the true class")
    if len(names) <= _NAMED:
        shown = [escape_controls(name) for name in names]
        turn = 45 if max(map(len, shown)) > 3 else 0
        side = "right" if turn else "center"
        axes.set_xticks(range(len(shown)), shown, parse_math=False, rotation=turn, ha=side)
        axes.set_yticks(range(len(counts)), shown[: len(counts)], parse_math=False)
    if len(names) <= _COUNTED:
        for row, column in zip(*cells.nonzero(), strict=True):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, f"{cells[row, column]:,}", ha="center", va="center", c=colour)
    name_axes(axes, xlabel=f"predicted {table.label}", ylabel=f"true {table.label}")
    return figure
