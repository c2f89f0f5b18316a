"""The commands' pictures. They need no screen, and users' names are never read as formulas."""

from __future__ import annotations

import math
from itertools import cycle
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from dkernel.cli.options import Job
from dkernel.cli.report import Report, escape_controls
from dkernel.storage import Location
from dkernel.tables.input_file import suffixes
from dkernel.tables.table import Table
from dkernel.tables.write import new_file

if TYPE_CHECKING:
    import pandas as pd

    from dkernel.tables.source import Points

#: Errors below this are rounding, and would stretch a logarithmic axis.
_FLOOR = 1e-16
_MARKERS = "osD^vPX"


def save(report: Report, figure: Figure, target: Location, job: Job) -> None:
    with new_file(target, job.overwrite) as file:
        figure.savefig(file, format=suffixes(target)[-1][1:], dpi=130)
    report.say(f"Wrote {target}", plot=str(target))


def name_axes(axes: Axes, **texts: str) -> None:
    for part, text in texts.items():
        getattr(axes, f"set_{part}")(escape_controls(text), parse_math=False)


def single_panel(table: Table, subject: str) -> tuple[Figure, Axes, list[str]]:
    figure = Figure((7.5, 5.2), layout="constrained")
    axes = figure.subplots()
    file = escape_controls(PurePosixPath(table.place).name)
    axes.set_title(f"{file}\n{subject}", parse_math=False, fontsize=11)
    names = table.columns[:2] if table.named else [f"column {each}" for each in table.columns[:2]]
    return figure, axes, [f"{name} (scaled)" if table.scaling else name for name in names]


def as_dense(points: Points) -> np.ndarray:
    return np.asarray(points if isinstance(points, np.ndarray) else points.toarray(), np.float64)


def _error_panel(axes: Axes, path: str, frame: pd.DataFrame) -> None:
    frame = frame.sort_values("n_columns", kind="stable")
    for (method, runs), marker in zip(frame.groupby("method", sort=False), cycle(_MARKERS)):
        median, low, high = (
            np.maximum(runs[f"relative_error{end}"], _FLOOR) for end in ("", "_min", "_max")
        )
        (line,) = axes.plot(runs["n_columns"], median, marker=marker, ms=5, label=method)
        axes.fill_between(runs["n_columns"], low, high, color=line.get_color(), alpha=0.12, lw=0)
    best = frame.drop_duplicates("n_columns").dropna(subset="best_error")
    if len(best):
        floor = np.maximum(best["best_error"], _FLOOR)
        axes.plot(best["n_columns"], floor, "k_--", label="best possible")

    axes.set(xscale="log", yscale="log")
    counts = frame["n_columns"].unique()
    axes.set_xticks(counts, list(map(str, counts)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(alpha=0.3)
    kind = "estimated relative error" if frame["estimated"].any() else "relative error"
    name_axes(axes, title=PurePosixPath(path).name, xlabel="columns", ylabel=kind)


def errors(frames: list[tuple[str, pd.DataFrame]]) -> Figure:
    """Each method's median error against the number of columns, within the range of its runs."""
    across = math.ceil(math.sqrt(len(frames)))
    down = math.ceil(len(frames) / across)
    figure = Figure((5.2 * across + 1.8, 4.4 * down), layout="constrained")
    for place, (path, frame) in enumerate(frames, 1):
        _error_panel(figure.add_subplot(down, across, place), path, frame)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper")
    return figure
