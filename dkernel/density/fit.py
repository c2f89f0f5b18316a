"""From a sample and the user's parameters to a density, choosing what they leave open.

Estimators and commands both come here, and take their defaults from the classes of options. A
`pool` is given if the sample is one class among several, from which it may then borrow.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dkernel.density.bandwidths import Regularise, rule_of_thumb, search_windows, widths_for
from dkernel.density.bins import search_bins
from dkernel.density.cells import Cells, Ranges, checked_range, completed
from dkernel.density.classes import Pool
from dkernel.density.covariances import blend, given_covariance, invertible, whitening_of
from dkernel.density.domains import Space, Sphere, box_of
from dkernel.density.histogram import Histogram
from dkernel.density.kde import KDE, Windows
from dkernel.density.knn import KNNDensity
from dkernel.density.sample import Sample
from dkernel.density.shapes import WINDOWS, Window
from dkernel.density.survey import take_survey
from dkernel.engine import limits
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
    adaptive: float | str = "auto"
    bounds: Ranges | None = None
    metric: str = "euclidean"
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


def _domain(options: KDEOptions, window: Window, features: int) -> Space:
    if one_of("metric", options.metric, ("euclidean", "haversine")) == "euclidean":
        return box_of(options.bounds, features)
    named = isinstance(options.covariance, str) and options.covariance == "identity"
    conflicts = {
        "bounds": options.bounds is not None,
        "covariance": options.covariance is not None and not named,
        "kernel='box'": window.cube,
    }
    for name in filter(conflicts.get, conflicts):
        raise InputError(
            f"{name} does not apply to metric='haversine', whose windows are round and cover the "
            "whole sphere. Leave it out."
        )
    return Sphere()


def _exponent(adaptive: float | str, searched: bool) -> float | None:
    """None if it is to be chosen."""
    if isinstance(adaptive, str) and adaptive == "auto":
        return None if searched else 0.0
    if isinstance(adaptive, str) or not 0 <= number("adaptive", adaptive, None, "'auto'") <= 1:
        raise InputError(f"adaptive must be a number from 0 to 1, or 'auto', not {adaptive!r}.")
    return float(adaptive)


def _covariance(
    sample: Sample, given: str | ArrayLike, domain: Space, regularise: Regularise
) -> np.ndarray:
    if not isinstance(given, str):
        matrix = given_covariance(given, sample.features)
        if not np.array_equal(matrix, domain.allowed(matrix)):
            raise InputError(
                "covariance correlates a feature that has bounds with another, and a window cannot "
                "be reflected then. Make those entries zero."
            )
        return matrix
    if one_of("covariance", given, _COVARIANCES, "a matrix") == "identity":
        return np.eye(sample.features)
    covariance = domain.allowed(regularise(sample.covariance()))
    return blend(covariance, 1) if given == "diagonal" else covariance


@one_blas_thread()
def fit_kde(sample: Sample, options: KDEOptions, pool: Pool | None = None) -> Fitted[KDE]:
    window = WINDOWS[one_of("kernel", options.kernel, WINDOWS)]
    rtol = min(number("rtol", options.rtol, "non-negative"), _LARGEST_RTOL)
    rule = options.bandwidth if isinstance(options.bandwidth, str) else None
    if rule not in _RULES:
        bandwidth = number("bandwidth", options.bandwidth, "positive", f"one of {_RULES}")
    exponent = _exponent(options.adaptive, searched=rule == "cv")
    domain = _domain(options, window, sample.features)
    limits.require_memory(32 * sample.features**2, "The covariance", "Use fewer features.")
    domain.require(sample)

    regularise = invertible if pool is None else partial(pool.shrunk, sample.count)
    given = options.covariance
    if given is None:
        given = "full" if rule in ("scott", "silverman") else "identity"
    windows = Windows(window, domain, _covariance(sample, given, domain, regularise), (1.0,))
    whitening_of(windows.covariance)  # refuses one that is not positive definite
    trials: dict[str, np.ndarray] = {}
    if rule == "cv":
        reshape = options.covariance is None and not isinstance(domain, Sphere)
        choice = search_windows(
            sample, windows, reshape, exponent, seed(options.random_state), regularise
        )
        windows, widths, trials = choice
    else:
        if rule:
            bandwidth = rule_of_thumb(rule, sample.effective_count, sample.features, window)
            bandwidth *= domain.scale(sample)
        sample.check()
        windows = replace(windows, bandwidths=(bandwidth,))
        domain.require_narrow(windows.deviations)
        widths = None
        if exponent:
            state = seed(options.random_state)
            widths = widths_for(sample, windows, exponent, state, take_survey(sample, state))
    return Fitted(KDE(sample, windows, widths, rtol), trials)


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
    size = pool.count if pool else None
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
    return Fitted(KNNDensity(sample, min(k, sample.count)))
