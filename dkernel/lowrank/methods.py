"""The ways to select columns. A new one is a function here, and a line in `METHODS`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dkernel.engine.persist import persist
from dkernel.engine.rows import Rows, like, view_rows
from dkernel.engine.sampling import WeightedSampler, largest
from dkernel.lowrank import adaptive
from dkernel.lowrank.core import require_range
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.normalised import normalise
from dkernel.lowrank.rpcholesky import Pivots
from dkernel.lowrank.selection import (
    Selection,
    as_if_drawn,
    best_of_core,
    best_of_whole,
    unweighted,
)
from dkernel.matrices import tall
from dkernel.matrices.matrix import Matrix
from dkernel.parameters import one_of


@dataclass(frozen=True)
class Method:
    """A way to select and weight columns, and a way to cut the result to a rank."""

    select: Callable[[Matrix, int, np.random.Generator], Selection]
    truncate: Callable[[Matrix, Selection, FeatureMap, int], FeatureMap] = best_of_core
    #: Whether, asked for all n columns, `select` gives every one.
    exhaustive: bool = False
    #: Whether the seed matters.
    random: bool = True
    #: Whether it needs the column norms, which cost a sweep of the whole matrix.
    scans: bool = False
    #: Whether it draws by the residual's diagonal, which means nothing unless W is semidefinite.
    pivots: bool = False
    #: Whether its columns are a uniform sample.
    uniform: bool = False


def _rpcholesky(matrix: Matrix, count: int, rng: np.random.Generator) -> Selection:
    """Randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber, arXiv 2207.06503)."""
    pivots = Pivots(matrix, rng, count)
    pivots.extend(count)
    return pivots.selection()


def _probabilities(matrix: Matrix) -> Rows:
    """In float32, rounding would decide the order of equal ones."""
    return matrix.widened().probability_rows()


def _ikbla(matrix: Matrix, count: int, rng: np.random.Generator) -> Selection:
    """The columns of highest probability, weighted as if they had been drawn (Gao)."""
    return as_if_drawn(matrix, *largest(_probabilities(matrix), count))


def _kbla(matrix: Matrix, count: int, rng: np.random.Generator) -> Selection:
    """Independent draws by squared column norm (Drineas and Mahoney, 2005, as Gao has it)."""
    sampler = WeightedSampler(persist(_probabilities(matrix), "column-probabilities"))
    return as_if_drawn(matrix, *sampler.draw(count, rng))


def _uniform(matrix: Matrix, count: int, rng: np.random.Generator) -> Selection:
    """Distinct columns, uniformly (Williams and Seeger, 2001). Gao calls it NBKM."""
    indices = rng.choice(matrix.shape[0], count, replace=False)
    return as_if_drawn(matrix, indices, np.full(count, 1 / matrix.shape[0]))


def _diagonal(matrix: Matrix, count: int, rng: np.random.Generator) -> Selection:
    """Independent draws by the square of the diagonal: Drineas and Mahoney's own probabilities."""
    diagonal = matrix.diagonal_rows()
    size = tall.largest_entry(diagonal)
    if not size:  # All are equal.
        return _uniform(matrix, count, rng)
    require_range(matrix, matrix.subset(np.arange(0)), np.array(size))
    sampler = WeightedSampler(view_rows(np.square, diagonal, like=like(np.float64)))
    indices, weights = sampler.draw(count, rng)
    return as_if_drawn(matrix, indices, weights / sampler.total)


def _ns(matrix: Matrix, count: int, rng: np.random.Generator) -> Selection:
    """Uniform columns, without weights (Fowlkes et al., 2004)."""
    return unweighted(_uniform(matrix, count, rng).landmarks)


def _best_of_normalised(
    matrix: Matrix, selection: Selection, features: FeatureMap, rank: int
) -> FeatureMap:
    """V Λ^(1/2), scaled back by the degrees, is F U: the degrees only choose the axes."""
    inputs = matrix.feature_inputs(selection.landmarks)
    return features.then(normalise(features, inputs, matrix.diagonal_rows(), rank).axes)


METHODS: dict[str, Method] = {
    "adaptive": Method(adaptive.select, best_of_whole, pivots=True),
    "rpcholesky": Method(_rpcholesky, best_of_whole, pivots=True),
    "ikbla": Method(_ikbla, exhaustive=True, random=False, scans=True),
    "kbla": Method(_kbla, scans=True),
    "uniform": Method(_uniform, exhaustive=True, uniform=True),
    "diagonal": Method(_diagonal),
    "ns": Method(_ns, _best_of_normalised, exhaustive=True, uniform=True),
}
_ALIASES = {"nbkm": "uniform"}


def method_name(method: str) -> str:
    """The key in `METHODS` of a name that a user gave."""
    return _ALIASES.get(one_of("method", method, [*METHODS, *_ALIASES]), method)
