"""The picture of a density of one or two features."""

import math
import textwrap
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from dkernel.cli.places import Unit, is_latitude_first
from dkernel.cli.plots import as_dense, name_axes, single_panel
from dkernel.cli.report import escape_controls
from dkernel.density.domains import Sphere
from dkernel.density.fit import Density
from dkernel.density.kde import KDE
from dkernel.engine.passes import sample
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows
from dkernel.tables.table import Table

#: The rows that set a plot's range, and those that are marked on it.
_MEASURED, _MARKED = 100_000, 1000
#: The places along each axis at which a density is computed, for one feature and for two.
_NODES = {1: 1200, 2: 300}
#: The share of the rows that lie where a map is pale, and are drawn as dots.
_SPARSE = 0.03
#: Finer than a picture shows.
_RTOL = 1e-3


class Picture(NamedTuple):
    """What is drawn of a model. Points are in the units of the picture's axes."""

    log_densities: Callable[[np.ndarray], np.ndarray]
    #: Values that hold a share of the mass by themselves, whose peaks would dwarf the rest.
    atoms: np.ndarray
    #: What a density is per, and whether the features are (latitude, longitude).
    unit: str = ""
    latitude_first: bool = False


def _nodes(values: np.ndarray, count: int) -> np.ndarray:
    """Over all the values and a margin, but not so far into a long tail as to hide the rest."""
    low, lower, upper, high = np.quantile(values, [0.01, 0.1, 0.9, 0.99])
    if upper > lower:
        low = max(low, lower - 2 * (upper - lower))
        high = min(high, upper + 2 * (upper - lower))
    reach = high - low or np.ptp(values) or max(1.0, 1e-6 * abs(low))
    low = max(values.min(), low - reach / 3)
    high = min(values.max(), high + reach / 3)
    return np.linspace(low - 0.08 * reach, high + 0.08 * reach, count)


def _draw_curve(axes: Axes, picture: Picture, nodes: np.ndarray, values: np.ndarray) -> None:
    atoms = picture.atoms[:, 0]
    nodes = np.union1d(nodes, atoms[(atoms > nodes[0]) & (atoms < nodes[-1])])
    heights = np.exp(picture.log_densities(nodes[:, None]))
    axes.plot(nodes, heights)
    axes.fill_between(nodes, heights, alpha=0.2)
    marked = values[:: max(1, len(values) // _MARKED)]
    axes.plot(marked, np.zeros(len(marked)), "k|", alpha=0.25)
    others = np.setdiff1d(marked, atoms)
    if not len(atoms) or not len(others):
        return
    top = 1.3 * np.quantile(np.exp(picture.log_densities(others[:, None])), 0.95)
    axes.set_ylim(-0.04 * top, top)
    for atom in atoms:
        text = f" {np.mean(values == atom):.0%} at {atom:g} "
        axes.text(atom, top, text, rotation=90, ha="right", va="top", fontsize=8, clip_on=True)


def _draw_map(axes: Axes, picture: Picture, nodes: list[np.ndarray], points: np.ndarray) -> None:
    """Colours are logarithmic over the densities at the rows. Dots mark only the sparsest rows."""
    mesh = np.stack(np.meshgrid(*nodes, indexing="ij"), axis=-1)
    heights = np.exp(picture.log_densities(mesh.reshape(-1, 2))).reshape(mesh.shape[:2])
    points = points[:: max(1, len(points) // (10 * _MARKED))]
    at_rows = np.exp(picture.log_densities(points))
    sparse = np.quantile(at_rows, _SPARSE)
    ordinary = ~(points[:, None] == picture.atoms).all(axis=2).any(axis=1)
    high = min(np.quantile(at_rows[ordinary], 0.99), heights.max()) or 1
    low = np.clip(sparse / 5, high / 1e6, high / 30)
    points = points[at_rows <= sparse][:_MARKED]
    if picture.latitude_first:
        nodes = nodes[::-1]
        points = points[:, ::-1]
        heights = heights.T
    colours = np.maximum(heights.T, low)
    image = axes.pcolormesh(
        *nodes, colours, cmap="YlGnBu", norm=LogNorm(low, high), rasterized=True
    )
    axes.scatter(points[:, 0], points[:, 1], s=2, c="#7f1d1d", alpha=0.6, linewidths=0)
    axes.set(xlim=nodes[0][[0, -1]], ylim=nodes[1][[0, -1]])
    label = f"density{picture.unit}; dots are the sparsest {_SPARSE:.0%} of rows"
    axes.figure.colorbar(image, label=label, extend="both")


def draw_on(axes: Axes, picture: Picture, points: np.ndarray, names: list[str]) -> None:
    nodes = [_nodes(values, _NODES[len(names)]) for values in points.T]
    if len(names) == 1:
        _draw_curve(axes, picture, nodes[0], points[:, 0])
        axes.set_xlim(nodes[0][0], nodes[0][-1])
        names = [*names, "density"]
    else:
        _draw_map(axes, picture, nodes, points)
    across, up = names[::-1] if picture.latitude_first else names
    shown = np.all(
        [(each >= at[0]) & (each <= at[-1]) for each, at in zip(points.T, nodes, strict=True)],
        axis=0,
    )
    if not shown.all():
        across += f"  ({100 * np.mean(~shown):.2g}% of the rows lie beyond the picture)"
    name_axes(axes, xlabel=across, ylabel=up)


def _log_densities(model: Density, points: np.ndarray) -> np.ndarray:
    return collect("density", model.log_densities(ArrayRows(np.ascontiguousarray(points))))[0]


def _on_the_sphere(model: KDE, radius: float, degrees: np.ndarray) -> np.ndarray:
    points = np.radians(degrees)
    inside = model.windows.domain.fold(points)
    logs = _log_densities(model, inside) - 2 * math.log(radius)
    return np.where((inside == points).all(axis=1), logs, -np.inf)


def draw_density(table: Table, model: Density, title: str, unit: Unit) -> Figure:
    figure, axes, names = single_panel(table, textwrap.fill(escape_controls(title), 70))
    points = as_dense(sample(table.X, _MEASURED))
    atoms = np.empty((0, len(names)))
    if isinstance(model, KDE):
        atoms = model.widths.atoms if model.widths else atoms
        model = KDE(model.sample, model.windows, model.widths, max(model.rtol, _RTOL))
    if isinstance(model, KDE) and isinstance(model.windows.domain, Sphere):
        per = " per steradian" if unit.factor == 1 else " per km²"
        picture = Picture(partial(_on_the_sphere, model, unit.factor), np.degrees(atoms), per, True)
        points = np.degrees(points)
        names = [f"{name} (degrees)" for name in names]
    else:
        picture = Picture(partial(_log_densities, model), atoms, "", is_latitude_first(table))
    draw_on(axes, picture, points, names)
    return figure
