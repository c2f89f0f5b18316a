"""From a sample and the user's parameters to a density, choosing what they leave open.

Estimators and commands both come here, and take their defaults from the classes of options. A
`pool` is given if the sample is one class among several, from which it may then borrow.
"""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dkernel.density.bandwidths import rule_of_thumb, search_bandwidth
from dkernel.density.bins import search_bins
from dkernel.density.cells import Cells, Ranges, checked_range, completed
from dkernel.density.classes import Pool
from dkernel.density.covariances import blend, given_covariance, invertible
from dkernel.density.histogram import Histogram
from dkernel.density.kde import KDE
from dkernel.density.knn import KNNDensity
from dkernel.density.sample import Sample
from dkernel.density.shapes import WINDOWS
from dkernel.engine import limits
from dkernel.engine.passes import check
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.linalg.blas import one_blas_thread
from dkernel.parameters import integer, integers, number, one_of, seed

RandomState = int | np.random.Generator | np.random.RandomState | None

_RULES = "cv", "scott", "silverman"
_COVARIANCES = "identity", "diagonal", "full"
_MOST_NEIGHBORS_BY_DEFAULT = 1000
#: The shares of an error add up to first order only, so its bound needs them to be small.
_LARGEST_RTOL = 0.1


class Density(Protocol):
    def log_densities(self, queries: Rows | None) -> Rows:
        """At some queries or, without any, at each sample with that one left out."""


Model = TypeVar("Model", bound=Density, covariant=True)


@dataclass(frozen=True, eq=False)
class Fitted(Generic[Model]):
    model: Model
    #: If a size was searched for: each trial's "value" and "score", and whatever else it varied.
    trials: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class KDEOptions:
    kernel: str = "gaussian"
    bandwidth: float | str = "cv"
    covariance: str | ArrayLike | None = None
    rtol: float = 0.0
    random_state: RandomState = 0


@dataclass(frozen=True)
class HistogramOptions:
    bins: int | ArrayLike | str = "cv"
    range: Ranges | None = None
    random_state: RandomState = 0


@dataclass(frozen=True)
class KNNOptions:
    n_neighbors: int | None = None


@one_blas_thread()
def fit_kde(sample: Sample, options: KDEOptions, pool: Pool | None = None) -> Fitted[KDE]:
    window = WINDOWS[one_of("kernel", options.kernel, WINDOWS)]
    rtol = min(number("rtol", options.rtol, "non-negative"), _LARGEST_RTOL)
    rule = options.bandwidth if isinstance(options.bandwidth, str) else None
    if rule not in _RULES:
        bandwidth = number("bandwidth", options.bandwidth, "positive", f"one of {_RULES}")
    limits.require_memory(32 * sample.features**2, "The covariance", "Use fewer features.")
    regularise = invertible if pool is None else partial(pool.shrunk, sample.count)

    given = options.covariance
    if given is None:
        given = "full" if rule else "identity"
    name = one_of("covariance", given, _COVARIANCES, "a matrix") if isinstance(given, str) else None
    if name in ("diagonal", "full"):
        covariance = regularise(sample.covariance())
        covariance = blend(covariance, 1) if name == "diagonal" else covariance
    else:
        covariance = np.eye(sample.features) if name else given_covariance(given, sample.features)
        check(sample.inputs[0])

    if rule == "cv":
        reshape = options.covariance is None
        state = seed(options.random_state)
        choice = search_bandwidth(sample, window, covariance, reshape, state, regularise)
        values, scores, shapes = np.reshape(choice.trials, (-1, 3)).T
        trials = {"value": values, "score": scores, "covariance": shapes.astype(int)}
        return Fitted(KDE(sample, window, choice.covariance, choice.bandwidth, rtol), trials)
    if rule:
        bandwidth = rule_of_thumb(rule, sample, window)
    return Fitted(KDE(sample, window, covariance, bandwidth, rtol))


def fit_histogram(
    sample: Sample, options: HistogramOptions, pool: Pool | None = None
) -> Fitted[Histogram]:
    searched = isinstance(options.bins, str) and options.bins == "cv"
    if not searched:
        counts = integers("bins", options.bins, sample.features, alternative="'cv'")
    extent = checked_range(options.range, sample.features)
    if np.isnan(extent).any():
        extent = completed(extent, (pool or sample).extent)
    if not searched:
        bins = tuple(counts) if np.ndim(options.bins) else counts[0]
        return Fitted(Histogram(sample, Cells.over(extent, counts), bins))
    size = pool.count if pool else sample.effective_count
    best, counts, scores = search_bins(sample, extent, size, seed(options.random_state))
    trials = {"value": np.array([*scores]), "score": np.array([*scores.values()])}
    return Fitted(Histogram(sample, Cells.over(extent, counts), best), trials)


def fit_knn(sample: Sample, options: KNNOptions, pool: Pool | None = None) -> Fitted[KNNDensity]:
    if options.n_neighbors is None:
        k = min(round(math.sqrt(sample.count)), _MOST_NEIGHBORS_BY_DEFAULT)
    else:
        k = integer("n_neighbors", options.n_neighbors, alternative="None")
    if k > (available := (pool or sample).count):
        raise InputError(f"n_neighbors is {k}, but n_samples = {available}. Ask for fewer.")
    check(sample.inputs[0])
    return Fitted(KNNDensity(sample.points, min(k, sample.count)))
