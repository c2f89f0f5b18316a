"""Recover a surface from noisy measurements that are never all in memory.

Points, targets and predictions all live in zarr stores. Memory does not depend on the number of
rows. Run as ``python examples/regression_out_of_core.py [FOLDER [ROWS]]``. It needs matplotlib.
"""

import sys
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
from matplotlib.figure import Figure

import dkernel as dk

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
rows = int(sys.argv[2]) if len(sys.argv) > 2 else 300_000


def surface(points):
    return np.sin(points[:, 0] ** 2 / 2 + points[:, 1]) * np.cos(points[:, 1])


with tempfile.TemporaryDirectory(dir=folder) as stores:
    rng = da.random.default_rng(0)
    points = rng.uniform(-3, 3, (rows, 2), chunks=(100_000, 2))
    points.to_zarr(x := f"{stores}/x.zarr")
    (surface(points) + rng.standard_normal(rows, chunks=100_000)).to_zarr(y := f"{stores}/y.zarr")

    model = dk.KernelRidge(alpha="cv", gamma=1.0, n_columns=250).fit(x, y)
    dk.to_zarr(model.predict(x), predicted := f"{stores}/predicted.zarr")

    errors = da.from_zarr(predicted) - surface(da.from_zarr(x))
    error = np.sqrt((errors**2).mean().compute())
    shown, measured = (da.from_zarr(path)[:8000].compute() for path in (x, y))
print(f"{rows:,} rows with noise 1: alpha {model.alpha_:.3g}, error of the surface {error:.3f}")

axis = np.linspace(-3, 3, 200)
grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
figure = Figure(figsize=(13, 4), layout="constrained")
panels, colours = figure.subplots(1, 3), {"cmap": "RdBu_r", "vmin": -1.5, "vmax": 1.5}
panels[0].scatter(*shown.T, c=measured, s=4, **colours)
panels[0].set(title=f"{len(shown):,} of {rows:,} measurements", xlim=(-3, 3), ylim=(-3, 3))
for panel, title, heights in [
    (panels[1], f"Fitted surface, error {error:.3f}", model.predict(grid)),
    (panels[2], "True surface", surface(grid)),
]:
    image = panel.imshow(heights.reshape(200, 200), extent=(-3, 3) * 2, origin="lower", **colours)
    panel.set(title=title)
panels[0].set(aspect="equal")
figure.colorbar(image, ax=panels)
figure.savefig(picture := folder / "regression_out_of_core.png", dpi=100)
print(f"Saved {picture}")
