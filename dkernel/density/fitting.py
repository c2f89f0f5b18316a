"""From a sample and the user's parameters to an estimate, choosing what they leave open.

`lent` is what the sample may borrow, if it is one class among several.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dkernel.density import balls, bandwidths
from dkernel.density.bins import search as search_bins
from dkernel.density.cells import Cells, checked_range, completed
from dkernel.density.classes import borrowed
from dkernel.density.covariances import blend, given_covariance, invertible
from dkernel.density.histogram import Histogram
from dkernel.density.parzen import Parzen
from dkernel.density.sample import Sample
from dkernel.density.windows import WINDOWS
from dkernel.engine import limits
from dkernel.engine.passes import check
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.neighbors.search import Searcher
from dkernel.parameters import integer, integers, number, one_of, seed

_RULES = "cv", "scott", "silverman"
_MOST_NEIGHBORS_BY_DEFAULT = 1000


@dataclass(frozen=True, eq=False)
class Fit:
    #: The log densities of some queries; without any, each sample's with that one left out.
    score: Callable[[Rows | None], Rows]
    #: What was settled, by the names of an estimator's attributes.
    chosen: dict[str, Any]
    #: The windows, if it has any.
    parzen: Any = None


def spread_name(bandwidth: Any, covariance: Any) -> str | None:
    """The covariance's name, unless it is a matrix."""
    if covariance is None:
        return "full" if isinstance(bandwidth, str) else "identity"
    if not isinstance(covariance, str):
        return None
    return one_of("covariance", covariance, ("identity", "diagonal", "full"), "a matrix")


def fit_windows(
    sample: Sample,
    lent: Any = None,
    kernel: str = "gaussian",
    bandwidth: Any = "cv",
    covariance: Any = None,
    rtol: float = 0.0,
    random_state: Any = 0,
) -> Fit:
    window, features = WINDOWS[one_of("kernel", kernel, WINDOWS)], sample.features
    rtol, rule = number("rtol", rtol, "non-negative"), isinstance(bandwidth, str) and bandwidth
    if rule not in _RULES:
        bandwidth = number("bandwidth", bandwidth, "positive", f"one of {_RULES}")
    limits.require_memory(32 * features**2, "The covariance", "Use fewer features.")
    usable = invertible if lent is None else partial(borrowed, lent, sample.count)
    if (spread := spread_name(bandwidth, covariance)) in ("diagonal", "full"):
        shape = usable(sample.covariance())
        shape = blend(shape, 1) if spread == "diagonal" else shape
    else:
        shape = np.eye(features) if spread else given_covariance(covariance, features)
        check(sample.inputs[0])
    chosen: dict[str, Any] = {}
    if rule == "cv":
        reshape, state = covariance is None, seed(random_state)
        choice = bandwidths.search(sample, window, shape, reshape, state, usable)
        bandwidth, shape = choice.bandwidth, choice.covariance
        values, scores, shapes = np.reshape(choice.trials, (-1, 3)).T
        chosen["cv_results_"] = {"value": values, "score": scores, "covariance": shapes.astype(int)}
    elif rule:
        bandwidth = bandwidths.rule_of_thumb(rule, sample, window)
    # The errors' shares add up to first order only, so the bound needs them to be small.
    parzen = Parzen(sample, window, shape, bandwidth, min(rtol, 0.1))
    return Fit(parzen.score, chosen | {"bandwidth_": bandwidth, "covariance_": shape}, parzen)


def _look_up(histogram: Histogram, sample: Sample, queries: Rows | None) -> Rows:
    if queries is not None:
        return histogram.score([queries], leave_out=False)
    sample.require_others()
    return histogram.score(sample.inputs, leave_out=True)


def fit_histogram(
    sample: Sample, lent: Any = None, bins: Any = "cv", range: Any = None, random_state: Any = 0
) -> Fit:
    features, choose = sample.features, isinstance(bins, str) and bins == "cv"
    counts = [] if choose else integers("bins", bins, features, alternative="'cv'")
    extent = checked_range([None] * features if range is None else range, features)
    if np.isnan(extent).any():
        extent = completed(extent, lent[0] if lent else sample.extent)
    chosen: dict[str, Any] = {}
    if choose:
        size = lent[1] if lent else sample.effective_count
        chosen["bins_"], counts, scores = search_bins(sample, extent, size, seed(random_state))
        chosen["cv_results_"] = {
            "value": np.array([*scores]),
            "score": np.array([*scores.values()]),
        }
    else:
        chosen["bins_"] = tuple(counts) if np.ndim(bins) else counts[0]
    histogram = Histogram.of(sample, Cells.over(extent, counts))
    chosen["edges_"] = histogram.cells.edge_lists()
    return Fit(partial(_look_up, histogram, sample), chosen)


def fit_balls(sample: Sample, lent: Any = None, n_neighbors: int | None = None) -> Fit:
    k = min(round(math.sqrt(sample.count)), _MOST_NEIGHBORS_BY_DEFAULT)
    if n_neighbors is not None:
        k = integer("n_neighbors", n_neighbors, alternative="None")
    if k > (available := lent or sample.count):
        raise InputError(f"n_neighbors is {k}, but n_samples = {available}. Ask for fewer.")
    check(sample.inputs[0])
    k = min(k, sample.count)
    return Fit(partial(balls.log_densities, Searcher(sample.points), k=k), {"n_neighbors_": k})
