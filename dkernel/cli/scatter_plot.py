"""Points in a plane, coloured by their cluster or label."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from dkernel.backend.entries import Block
from dkernel.cli.plots import as_dense, name_axes, single_panel
from dkernel.cli.report import escape_controls
from dkernel.cli.results import drawn_rows
from dkernel.engine.passes import take
from dkernel.engine.rows import ArrayRows, Rows
from dkernel.learning.mds import fit_mds
from dkernel.tables.source import plain
from dkernel.tables.table import Table

#: The most points that have their names beside them.
_NAMED = 60


def _colour_by(figure: Figure, points: np.ndarray, groups: np.ndarray, title: str) -> None:
    """All points are drawn in a random order, so that no group hides the others."""
    axes = figure.axes[0]
    size = float(np.clip(40_000 / len(points), 3, 24))
    order = np.random.default_rng(0).permutation(len(points))
    x, y = points[order].T
    found, codes = np.unique(groups, return_inverse=True)
    palette = colormaps["tab10" if len(found) <= 10 else "tab20"]
    title = escape_controls(title)
    if groups.dtype.kind == "f" and len(found) > palette.N:
        dots = axes.scatter(x, y, s=size, c=groups[order], linewidths=0)
        figure.colorbar(dots).set_label(title, parse_math=False)
        return
    axes.scatter(x, y, s=size, c=palette(codes[order] % palette.N), linewidths=0)
    if 1 < len(found) <= palette.N:
        keys = [axes.scatter([], [], s=30, color=palette(code)) for code in range(len(found))]
        names = [escape_controls(f"{e:g}" if isinstance(e, float) else e) for e in found.tolist()]
        legend = figure.legend(keys, names, title=title, loc="outside right upper")
        for text in (legend.get_title(), *legend.get_texts()):
            text.set_parse_math(False)


def _scatter(
    table: Table, subject: str, points: np.ndarray, names: list[str], groups: np.ndarray, title: str
) -> Figure:
    figure, axes, _ = single_panel(table, subject)
    _colour_by(figure, points, groups, title)
    if table.ids is not None and len(points) <= _NAMED:
        for name, point in zip(plain(take(table.ids, drawn_rows(table))), points, strict=True):
            text = escape_controls(name)
            axes.annotate(text, point, (3, 3), textcoords="offset points", size=8, parse_math=False)
    name_axes(axes, xlabel=names[0], ylabel=names[1])
    return figure


def components(table: Table, coordinates: Rows, subject: str, stem: str) -> Figure:
    """The first two, coloured by the label if there is one. A single one goes against the row."""
    drawn = drawn_rows(table)
    points = take(coordinates, drawn)[:, :2]
    names = [f"{stem} 1", f"{stem} 2"]
    if points.shape[1] == 1:
        points = np.column_stack([points, take(table.rows, drawn)])
        names[1] = "row"
    groups = np.zeros(len(drawn), int) if table.y is None else plain(take(table.y, drawn))
    return _scatter(table, subject, points, names, groups, table.label or "")


def clusters(table: Table, points: Block, labels: np.ndarray, stem: str | None = None) -> Figure:
    """Of points, or of coordinates named by a `stem`. Over two features give way to components."""
    subject = f"{len(np.unique(labels))} clusters"
    names = single_panel(table, subject)[2]
    if points.shape[1] > 2:
        points = take(fit_mds(ArrayRows(points), 2)[1], np.arange(len(labels)))
        stem = "principal component"
    points = as_dense(points)
    if stem:
        names = [f"{stem} 1", f"{stem} 2"]
    if points.shape[1] == 1:
        points = np.column_stack([points, labels])
        names = [names[0], "cluster"]
    return _scatter(table, subject, points, names, labels, "cluster")
