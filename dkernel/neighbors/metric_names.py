"""The metric that a user's `metric`, `p` and `metric_params` stand for."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dkernel.backend.arrays import robust_centre
from dkernel.backend.embedding import Key
from dkernel.engine.moments import measure_moments
from dkernel.engine.passes import sample
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.neighbors.metrics import Correlation, Cosine, Dot, Haversine, Mapped, Metric
from dkernel.neighbors.precomputed import DISTANCES
from dkernel.neighbors.table_metrics import Cdist, DistanceFunction, Hamming, Jaccard
from dkernel.parameters import number, one_of

MetricChoice = str | DistanceFunction | Metric

_METRICS = {
    metric.name: metric
    for metric in [
        Metric(Key.EUCLIDEAN, name="euclidean"),
        Metric(Key.SQUARES, name="sqeuclidean"),
        Metric(Key.ABSOLUTES, 1, name="manhattan"),
        Metric(Key.MINKOWSKI, np.inf, name="chebyshev"),
        Metric(Key.MINKOWSKI, name="minkowski"),
        Cosine(Key.UNIT_SQUARES, name="cosine"),
        Correlation(Key.UNIT_SQUARES, name="correlation"),
        Haversine(Key.HAVERSINE, name="haversine"),
        Dot(Key.PRODUCTS, name="dot"),
        Hamming(Key.ABSOLUTES, name="hamming"),
        Jaccard(Key.ABSOLUTES, name="jaccard"),
        DISTANCES,
    ]
}
#: Metrics that are measured on the points, with the parameters that can be given instead.
_WHITENED = {"seuclidean": ("V",), "mahalanobis": ("V", "VI")}
_FROM_SCIPY = (
    *("braycurtis", "canberra", "dice", "jensenshannon", "rogerstanimoto", "russellrao"),
    *("sokalsneath", "yule"),
)
#: Other names, and the metrics that some values of p amount to.
_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "tanimoto": "jaccard",
    "matching": "hamming",
}
_BY_POWER = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}


def takes_bits(metric: MetricChoice) -> bool:
    """Whether booleans and whole numbers should stay as they are, rather than become floats."""
    known = _METRICS.get(_ALIASES.get(str(metric), str(metric)))
    return bool(known and known.takes_bits)


def metric_of(name: str, p: float = 2) -> Metric:
    """One that needs nothing but its name."""
    name = one_of("metric", _ALIASES.get(str(name), name), _METRICS)
    if name != "minkowski":
        return _METRICS[name]
    p = np.inf if p == np.inf else number("p", p)
    return _METRICS[_BY_POWER[p]] if p in _BY_POWER else Metric(Key.MINKOWSKI, p, name=name)


def resolve_metric(
    points: Rows, metric: MetricChoice, p: float = 2, params: Mapping[str, Any] | None = None
) -> Metric:
    """The metric in the form that suits these reference points."""
    if not isinstance(params, Mapping | None):
        raise InputError(f"metric_params must be a dict or None, not {params!r}.")
    params = {key: value for key, value in (params or {}).items() if value is not None}
    if isinstance(metric, Metric):
        return metric.for_points(points)
    if callable(metric):
        name = getattr(metric, "__name__", "given")
        return Cdist(Key.ABSOLUTES, name=name, function=metric, parameters=params).for_points(
            points
        )
    names = [*_METRICS, *_WHITENED, *_FROM_SCIPY]
    name = one_of("metric", _ALIASES.get(str(metric), metric), names, "a function of two rows")
    if name in _WHITENED:
        _require_only(name, params, _WHITENED[name])
        return _whitened(name, points, params)
    if name == "minkowski":
        _require_only(name, params, ("p", "w"))
        plain = metric_of(name, params.get("p", p))
        return _weighted(plain, points, params["w"]) if "w" in params else plain.for_points(points)
    if name in ("haversine", "dot", "precomputed"):
        _require_only(name, params, ())
    if name in _METRICS and not params:
        return _METRICS[name].for_points(points)
    _require_only(name, params, ("w",))
    function = "cityblock" if name == "manhattan" else name
    return Cdist(Key.ABSOLUTES, name=name, function=function, parameters=params).for_points(points)


def _require_only(name: str, params: Mapping[str, Any], known: tuple[str, ...]) -> None:
    if unknown := [key for key in params if key not in known]:
        taken = " or ".join(map(repr, known)) or "none"
        raise InputError(f"metric_params has {unknown[0]!r}, but the {name} metric takes {taken}.")


def _array(params: Mapping[str, Any], key: str, shape: tuple[int, ...]) -> np.ndarray:
    try:
        values = np.array(params[key], float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if values.shape != shape or not np.isfinite(values).all():
        raise InputError(f"metric_params[{key!r}] must be finite numbers of shape {shape}.")
    return values


def _mapped(plain: Metric, name: str, points: Rows, factor: np.ndarray) -> Metric:
    centre = robust_centre(sample(points, 128))
    return Mapped(plain.key, plain.p, name=name, centre=centre, factor=factor)


def _weighted(plain: Metric, points: Rows, given: object) -> Metric:
    """(Σ w |x − y|ᵖ)^(1/p)."""
    weights = _array({"w": given}, "w", points.shape[1:])
    if points.sparse or weights.min() < 0:
        raise InputError("metric_params['w'] needs dense points, and no negative weight.")
    factor = np.sign(weights) if plain.p == np.inf else weights ** (1 / plain.p)
    return _mapped(plain, plain.name, points, factor)


def _whitened(name: str, points: Rows, params: Mapping[str, Any]) -> Metric:
    """Without parameters the variances are the points' own, and what never varies is left out."""
    euclidean = _METRICS["euclidean"]
    if points.sparse:
        raise Metric(Key.EUCLIDEAN, name=name).no_sparse_input()
    shape = points.shape[1:] if name == "seuclidean" else points.shape[1:] * 2
    if params:
        key = "VI" if "VI" in params else "V"
        matrix = _array(params, key, shape)
    else:
        moments = measure_moments(points, scatter="diagonal" if name == "seuclidean" else "full")
        varies = moments.high > moments.low  # the mean of equal values may differ from them
        matrix = moments.scatter * (varies if name == "seuclidean" else np.outer(varies, varies))
        matrix /= max(len(points) - 1, 1)
        key = "V"
        if not np.isfinite(matrix).all():
            raise Metric(Key.EUCLIDEAN, name=name).out_of_range()
    diagonal = matrix if matrix.ndim == 1 else matrix.diagonal()
    if diagonal.min() < 0 or (params and key == "V" and diagonal.min() == 0):
        raise InputError(f"metric_params[{key!r}] must have positive variances.")
    scales = np.divide(1, np.sqrt(diagonal), out=np.zeros(len(diagonal)), where=diagonal > 0)
    if matrix.ndim == 1:
        return _mapped(euclidean, name, points, scales)
    # On the unit diagonal, so that the features' units do not decide what counts as singular.
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 * np.outer(scales, scales))
    if values[0] < -1e-8:
        raise InputError(f"metric_params[{key!r}] must be positive semidefinite.")
    if key == "VI":
        factor = np.sqrt(diagonal)[:, None] * vectors * np.sqrt(values.clip(min=0))
    else:
        factor = scales[:, None] * vectors / np.sqrt(np.where(values > 1e-12, values, np.inf))
    return _mapped(euclidean, name, points, factor)
