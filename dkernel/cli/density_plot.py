"""The picture of a density of one or two features."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from dkernel.cli.plots import as_dense, name_axes, single_panel
from dkernel.engine.inputs import as_points
from dkernel.engine.passes import sample
from dkernel.engine.results import collect
from dkernel.tables.table import Table

#: The rows that set a density plot's range, and those that are drawn on it.
_MEASURED, _MARKED = 100_000, 1000
#: The places along each axis at which a density is computed, for one feature and for two.
_NODES = {1: 800, 2: 160}


def _nodes(values: np.ndarray, count: int) -> np.ndarray:
    """Over all the values and a margin, but not so far after outliers as to hide the rest."""
    low, high = np.quantile(values, [0.01, 0.99])
    reach = high - low or np.ptp(values) or max(1.0, 1e-6 * abs(low))
    low, high = max(values.min(), low - reach), min(values.max(), high + reach)
    return np.linspace(low - 0.15 * reach, high + 0.15 * reach, count)


def draw_density(table: Table, score: Callable, title: str) -> Figure:
    figure, axes, names = single_panel(table, f"density from {title}")
    points, marked = (as_dense(sample(table.X, count)) for count in (_MEASURED, _MARKED))
    nodes = [_nodes(values, _NODES[len(names)]) for values in points.T]
    mesh = np.stack(np.meshgrid(*nodes), axis=-1)
    (logs,) = collect("density", score(as_points(mesh.reshape(-1, len(names)))))
    heights = np.exp(logs).reshape(mesh.shape[:-1])
    if len(names) == 1:
        axes.plot(nodes[0], heights)
        axes.fill_between(nodes[0], heights, alpha=0.2)
        axes.plot(marked[:, 0], np.zeros(len(marked)), "k|", alpha=0.25)
        name_axes(axes, xlabel=names[0], ylabel="density")
    else:
        image = axes.pcolormesh(*nodes, heights, cmap="Blues", vmin=0, rasterized=True)
        axes.scatter(*marked.T, s=3, c="#c2410c", alpha=0.5, linewidths=0)
        axes.set_ylim(nodes[1][0], nodes[1][-1])
        figure.colorbar(image, label="density")
        name_axes(axes, xlabel=names[0], ylabel=names[1])
    axes.set_xlim(nodes[0][0], nodes[0][-1])
    return figure
