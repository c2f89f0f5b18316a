"""scikit-learn's metrics that SciPy lacks, as functions of two blocks of rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dkernel.backend.embedding import Key
from dkernel.backend.entries import Block
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.neighbors.metric_names import MetricChoice
from dkernel.neighbors.metrics import Metric
from dkernel.neighbors.table_metrics import Cdist

NAN_EUCLIDEAN = "nan_euclidean"


def pairwise(metric: Any, first: Block, second: Block, **parameters: Any) -> np.ndarray:
    """The distances by any metric that scikit-learn's `pairwise_distances` takes."""
    from sklearn.metrics import pairwise_distances

    try:
        return pairwise_distances(first, second, metric, **parameters)
    except (TypeError, ValueError) as error:
        name = getattr(metric, "__name__", metric)
        raise InputError(f"The metric {name!r} failed on these points: {error}") from error


def _nan_euclidean(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The distance in the features that both rows have, scaled up to all (Dixon, 1979).

    It is from direct differences, which keep their digits. Rows that share none are infinitely far.
    """
    if np.isinf(queries).any() or np.isinf(rows).any():
        raise InputError("X contains infinity. Mark a missing value with NaN.")
    sums = np.zeros((len(queries), len(rows)))
    for first, second in zip(queries.T, rows.T, strict=True):
        sums += np.fmax(np.subtract.outer(first, second, dtype=float) ** 2, 0)  # NaN adds 0
    shared = np.isfinite(queries).astype(float) @ np.isfinite(rows).T
    means = np.divide(sums, shared, out=np.full(sums.shape, np.inf), where=shared > 0)
    return np.sqrt(means * rows.shape[1])


@dataclass(frozen=True)
class _Blockwise(Cdist):
    """Its function takes two blocks, dense or sparse."""

    function: Callable[..., Any] = field(kw_only=True)

    def for_points(self, points: Rows) -> Metric:
        return self

    def table(self, queries: Block, rows: Block, checked: bool = True) -> np.ndarray:
        table = np.asarray(self.function(queries, rows, **self.parameters), np.float64)
        if checked and np.isnan(table).any():
            raise InputError(
                f"The {self.name} distance between some of these rows is NaN. Drop those rows, or "
                "choose another metric."
            )
        return table


@dataclass(frozen=True)
class NanEuclidean(_Blockwise):
    def for_points(self, points: Rows) -> Metric:
        return Cdist.for_points(self, points)

    def pair_work(self, points: Rows) -> float:
        return 40 * points.width

    def out_of_range(self) -> InputError:
        return InputError(
            "Some row shares a feature that is not NaN with fewer training rows than it needs as "
            "neighbours. Drop the rows that are nearly all NaN."
        )


def usable_metric(metric: Any, points: Rows, params: dict[str, Any] | None) -> MetricChoice:
    """What `fit_neighbors` takes for a name, a function or a `DistanceMetric`."""
    settings: dict[str, Any] = {"key": Key.ABSOLUTES, "parameters": params or {}}
    if callable(metric) and points.sparse:
        return _Blockwise(name="given", function=partial(pairwise, metric), **settings)
    if metric != NAN_EUCLIDEAN and not hasattr(metric, "pairwise"):
        return metric
    if params:
        raise InputError(f"The metric {metric!r} takes no metric_params. Leave them out.")
    if metric == NAN_EUCLIDEAN:
        return NanEuclidean(name=metric, function=_nan_euclidean, **settings)
    return _Blockwise(name=type(metric).__name__, function=metric.pairwise, **settings)
