"""A saved index: the points as they were given, and again by cells with the boxes of those."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dkernel import storage
from dkernel.backend.embedding import Key
from dkernel.backend.search import Splits
from dkernel.engine import limits
from dkernel.engine.inputs import as_points
from dkernel.engine.rows import ArrayRows, Rows, StoredRows, provenance
from dkernel.engine.write import Target, write
from dkernel.errors import InputError, StoreError
from dkernel.neighbors.cells import Layout
from dkernel.neighbors.metric_names import resolve_metric
from dkernel.neighbors.metrics import Mapped, Metric
from dkernel.neighbors.routing import Router
from dkernel.neighbors.search import Searcher
from dkernel.neighbors.table_metrics import Cdist

KIND = "index"
_SPARSE = "data", "indices", "indptr"


def _describe_metric(metric: Metric) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    attrs = {"name": metric.name, "p": str(metric.p)}  # JSON has no infinity
    if isinstance(metric, Mapped):
        return attrs | {"key": metric.key.name}, {"centre": metric.centre, "factor": metric.factor}
    if isinstance(metric, Cdist):
        if callable(metric.function):
            raise InputError("An index cannot hold a metric function. Pickle the estimator.")
        return attrs, {
            f"metric_{key}": np.asarray(value, float) for key, value in metric.parameters.items()
        }
    return attrs, {}


def save_index(
    searcher: Searcher, target: Target, attrs: Mapping[str, Any], vectors: Mapping[str, Rows]
) -> None:
    """`attrs` and `vectors`, which have an item for each point, are the caller's to keep."""
    points = searcher.points
    metric, small = _describe_metric(searcher.metric)
    # A query reads whole chunks, so they are far smaller than a task.
    task = limits.block_rows(points.width)
    chunks = {"unit": task // 4 or 1, "part": task // 64 or 1}
    members = {name: rows.replace(**chunks) for name, rows in vectors.items()}
    if points.sparse:
        whole = searcher.whole_points()
        small |= {f"X_{name}": getattr(whole, name) for name in _SPARSE}
    else:
        members["X"] = points.replace(**chunks)
    if router := searcher.partition():
        layout = router.layout
        for name, rows in zip(("cell_points", "cell_positions"), router.rows, strict=False):
            recipe = name, searcher.metric, points
            members[name] = rows.replace(recipe=recipe, **chunks, **provenance(points))
        small |= {
            "cell_starts": layout.starts,
            "cell_boxes": layout.boxes.reshape(len(layout.boxes), -1),
            "region_starts": layout.regions,
            "split_features": layout.splits.features,
            "split_thresholds": layout.splits.thresholds,
        }
    members |= {name: ArrayRows(values, **provenance(points)) for name, values in small.items()}
    write(target, KIND, dict(members), {**attrs, "metric": metric, "shape": list(points.shape)})


def _whole(store: storage.Store, name: str) -> np.ndarray:
    return store.arrays[name].read(slice(0, store.arrays[name].shape[0]))


def _points(store: storage.Store) -> Rows:
    if "X" in store.arrays:  # they were checked when they were written
        return StoredRows(store.arrays["X"]).replace(checked=True)
    from scipy.sparse import csr_array

    parts = tuple(_whole(store, f"X_{name}") for name in _SPARSE)
    return as_points(csr_array(parts, shape=store.attrs["shape"]))


def _metric(store: storage.Store, points: Rows) -> Metric:
    saved = store.attrs["metric"]
    if "centre" in store.arrays:
        parts = {name: _whole(store, name) for name in ("centre", "factor")}
        return Mapped(Key[saved["key"]], float(saved["p"]), name=saved["name"], **parts)
    params = {"w": _whole(store, "metric_w")} if "metric_w" in store.arrays else None
    return resolve_metric(points, saved["name"], float(saved["p"]), params)


def _router(store: storage.Store, points: Rows, metric: Metric) -> Router | None:
    if "cell_points" not in store.arrays:
        return None
    splits = Splits(_whole(store, "split_features"), _whole(store, "split_thresholds"))
    layout = Layout(
        splits, *(_whole(store, name) for name in ("region_starts", "cell_starts", "cell_boxes"))
    )
    layout = replace(layout, boxes=layout.boxes.reshape(len(layout.starts) - 1, 2, -1))
    rows: list[Rows] = [
        StoredRows(store.arrays[name]) for name in ("cell_points", "cell_positions")
    ]
    sizes = {len(layout.regions) - 2, len(splits.features), len(splits.thresholds)}
    ends = {layout.starts[-1], layout.regions[-1], *map(len, rows), len(points)}
    if len(sizes) > 1 or len(ends) > 1 or splits.regions & splits.regions - 1:
        raise ValueError("its cells and its points disagree")
    return Router(metric, layout, rows, kept=False)


def open_index(store: storage.Store, recall: float) -> Searcher:
    """It reads the cells' boxes, and no points unless they are sparse."""
    try:
        points = _points(store)
        metric = _metric(store, points)
        return Searcher(
            points, metric, recall=recall, saved=_router(store, points, metric), eager=False
        )
    except (KeyError, TypeError, ValueError) as error:
        raise StoreError(
            f"The index at {store.location} is damaged: a part is missing or malformed ({error}). "
            "Write it again."
        ) from error
