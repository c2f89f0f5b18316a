"""The commands' pictures. They need no screen, and users' names are never read as formulas."""

import math
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from dkernel.cli.options import Job
from dkernel.cli.report import Report, inert
from dkernel.engine.inputs import as_points
from dkernel.engine.passes import sample
from dkernel.engine.results import collect
from dkernel.storage import Location
from dkernel.tables.input_file import suffixes
from dkernel.tables.table import Table
from dkernel.tables.write import new_file

#: The rows that set a density plot's range, and those that are drawn on it.
_MEASURED, _MARKED = 100_000, 1000
#: The places along each axis at which a density is computed, for one feature and for two.
_NODES = {1: 800, 2: 160}
#: Errors below this are rounding, and would stretch a logarithmic axis.
_FLOOR = 1e-16


def save(report: Report, figure: Figure, target: Location, job: Job) -> None:
    with new_file(target, job.overwrite) as file:
        figure.savefig(file, format=suffixes(target)[-1][1:], dpi=130)
    report.say(f"Wrote {target}", plot=str(target))


def _name(axes: Any, **texts: str) -> None:
    for part, text in texts.items():
        getattr(axes, f"set_{part}")(inert(text), parse_math=False)


def _single(table: Table, subject: str) -> tuple[Figure, Any, list[str]]:
    figure = Figure((7.5, 5.2), layout="constrained")
    axes, file = figure.subplots(), inert(PurePosixPath(table.place).name)
    axes.set_title(f"{file}\n{subject}", parse_math=False, fontsize=11)
    names = table.columns[:2] if table.named else [f"column {each}" for each in table.columns[:2]]
    return figure, axes, [name + " (scaled)" * bool(table.scaling) for name in names]


def _dense(points: Any) -> np.ndarray:
    return np.asarray(points if isinstance(points, np.ndarray) else points.toarray(), np.float64)


def errors(frames: list[tuple[str, Any]]) -> Figure:
    """Each method's median error against the number of columns, within the range of its runs."""
    across = math.ceil(math.sqrt(len(frames)))
    down = math.ceil(len(frames) / across)
    figure = Figure((5.2 * across + 1.8, 4.4 * down), layout="constrained")
    for at, (path, frame) in enumerate(frames, 1):
        axes, frame = (
            figure.add_subplot(down, across, at),
            frame.sort_values("n_columns", kind="stable"),
        )
        for (method, runs), marker in zip(
            frame.groupby("method", sort=False), "osD^vPX", strict=False
        ):
            middle, low, high = (
                np.maximum(runs[f"relative_error{end}"], _FLOOR) for end in ("", "_min", "_max")
            )
            (line,) = axes.plot(runs["n_columns"], middle, marker=marker, ms=5, label=method)
            axes.fill_between(
                runs["n_columns"], low, high, color=line.get_color(), alpha=0.12, lw=0
            )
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
        _name(axes, title=PurePosixPath(path).name, xlabel="columns", ylabel=kind)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper")
    return figure


def _nodes(values: np.ndarray, count: int) -> np.ndarray:
    """Over all the values and a margin, but not so far after outliers as to hide the rest."""
    low, high = np.quantile(values, [0.01, 0.99])
    reach = high - low or np.ptp(values) or max(1.0, 1e-6 * abs(low))
    low, high = max(values.min(), low - reach), min(values.max(), high + reach)
    return np.linspace(low - 0.15 * reach, high + 0.15 * reach, count)


def density(table: Table, score: Callable, title: str) -> Figure:
    figure, axes, names = _single(table, f"density from {title}")
    points, marked = (_dense(sample(table.X, count)) for count in (_MEASURED, _MARKED))
    nodes = [_nodes(values, _NODES[len(names)]) for values in points.T]
    mesh = np.stack(np.meshgrid(*nodes), axis=-1)
    (logs,) = collect("density", score(as_points(mesh.reshape(-1, len(names)))))
    heights = np.exp(logs).reshape(mesh.shape[:-1])
    if len(names) == 1:
        axes.plot(nodes[0], heights)
        axes.fill_between(nodes[0], heights, alpha=0.2)
        axes.plot(marked[:, 0], np.zeros(len(marked)), "k|", alpha=0.25)
        _name(axes, xlabel=names[0], ylabel="density")
    else:
        image = axes.pcolormesh(*nodes, heights, cmap="Blues", vmin=0, rasterized=True)
        axes.scatter(*marked.T, s=3, c="#c2410c", alpha=0.5, linewidths=0)
        axes.set_ylim(nodes[1][0], nodes[1][-1])
        figure.colorbar(image, label="density")
        _name(axes, xlabel=names[0], ylabel=names[1])
    axes.set_xlim(nodes[0][0], nodes[0][-1])
    return figure


def clusters(table: Table, points: Any, labels: np.ndarray) -> Figure:
    """More than two features are drawn along their two principal components."""
    found = np.unique(labels)
    figure, axes, names = _single(table, f"{len(found)} clusters")
    if points.shape[1] > 2:
        points, names = _principal(points), ["principal component 1", "principal component 2"]
    elif (points := _dense(points)).shape[1] == 1:
        points, names = np.column_stack([points, labels]), [*names, "cluster"]
        axes.set_yticks(found)
    palette, size = (
        colormaps["tab10" if found[-1] < 10 else "tab20"],
        14 if len(labels) < 3000 else 3,
    )
    for each in found:
        colour = palette(int(each) % palette.N)
        axes.scatter(*points[labels == each].T, s=size, color=colour, linewidths=0, label=str(each))
    if len(found) <= palette.N:
        figure.legend(title="cluster", loc="outside right upper", markerscale=math.sqrt(30 / size))
    _name(axes, xlabel=names[0], ylabel=names[1])
    return figure


def _principal(points: Any) -> np.ndarray:
    """By subspace iteration, which keeps sparse points sparse and suits any width."""
    axes = np.random.default_rng(0).standard_normal((points.shape[1], min(8, points.shape[1])))
    for _ in range(12):
        scores = points @ axes
        axes = np.linalg.qr(points.T @ (scores - scores.mean(axis=0)))[0]
    scores = points @ axes
    scores -= scores.mean(axis=0)
    return scores @ np.linalg.eigh(scores.T @ scores)[1][:, [-1, -2]]
