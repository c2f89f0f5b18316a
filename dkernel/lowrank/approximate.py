"""From a matrix and a request to its approximation."""

from functools import partial
from typing import Any

import numpy as np

from dkernel.engine import limits
from dkernel.errors import InputError
from dkernel.linalg.blas import one_blas_thread
from dkernel.lowrank.entries import Entries
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.lowrank import LowRank
from dkernel.lowrank.methods import METHODS, method_name
from dkernel.lowrank.selection import unweighted
from dkernel.lowrank.tolerance import fewest_columns
from dkernel.matrices.matrix import Matrix
from dkernel.parameters import integer, number, seed

_TOL, _CAP = 0.01, 2000
#: The c×c arrays that are held at once while the core is inverted.
CORES = 6


def require_matrix(matrix: Any, what: str) -> None:
    if not isinstance(matrix, Matrix):
        raise InputError(
            f"{what} takes a matrix, not a {type(matrix).__name__}. Wrap points in KernelMatrix, "
            "or similarities in StoredMatrix."
        )
    matrix.require_symmetric(what)


def most_columns(n_columns: int | None, rank: int | None) -> int:
    """The columns that a request takes or, if it is a tolerance, may take."""
    return n_columns or (4 * rank + 20 if rank else _CAP)


def require_core_fits(count: int) -> None:
    limits.require_memory(8 * CORES * count**2, f"The core of {count:,} columns", "Ask for fewer.")


def _build(entries: Entries, name: str, seed: int, rank: int | None, count: int) -> LowRank:
    method = METHODS[name]
    require_core_fits(count)
    with one_blas_thread():
        if count == entries.n and not method.exhaustive:
            selection = unweighted(entries.sample(np.arange(count)))
        else:
            selection = method.select(entries, count, np.random.default_rng(seed))
        if rank is None or rank >= len(selection.landmarks):
            features = FeatureMap.of_core(entries, selection.landmarks)
        else:
            features = method.truncate(entries, selection, rank)
    return LowRank(entries.matrix, name, selection, features, seed)


def approximate(
    W: Matrix,
    n_columns: int | None = None,
    rank: int | None = None,
    tol: float | None = None,
    method: str = "adaptive",
    random_state: Any = 0,
) -> LowRank:
    """Approximate a positive semidefinite matrix from some of its columns.

    Parameters
    ----------
    W
        A square `KernelMatrix`, or a `StoredMatrix`.
    n_columns
        Select this many columns, or fewer if they already reproduce W. With `tol`, the most to
        select: 2,000 if not given.
    rank
        Cut the result to this rank. Alone, it takes enough columns to come close to the best
        approximation of that rank.
    tol
        Take as few columns as reach this relative Frobenius error. An `AccuracyWarning` comes if
        it is not reached, or takes more than half of all columns. With none of the three, 0.01.
    method
        "adaptive", "rpcholesky", "ikbla", "kbla", "uniform" (or "nbkm"), "diagonal" or "ns".
    random_state
        A seed, a NumPy generator, or None for a fresh seed.

    Examples
    --------
    >>> import dkernel as dk
    >>> points = np.random.default_rng(0).normal(size=(500, 3))
    >>> approximate(dk.KernelMatrix(points), tol=1e-3).error() < 1e-3
    True
    """
    require_matrix(W, "approximate")
    name, n = method_name(method), W.shape[0]
    count = None if n_columns is None else integer("n_columns", n_columns)
    if rank is not None:
        rank = integer("rank", rank)
        if tol is not None:
            raise InputError("rank and tol each decide the factor's width. Give only one of them.")
        if count and rank > count:
            raise InputError(f"rank={rank} needs as many columns, but n_columns is {count}.")
    tol = None if tol is None else number("tol", tol)
    build = partial(_build, Entries(W), name, seed(random_state), rank)
    most = min(most_columns(count, rank), n)
    if (count or rank) and not tol:
        return build(most)
    tol = tol or _TOL

    def trial(count: int) -> tuple[LowRank, float]:
        result = build(count)
        return result, result.estimate_against(tol).high

    return fewest_columns(trial, tol, most, n)
