"""From a matrix and a request to its approximation."""

import warnings
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from dkernel.engine import limits
from dkernel.errors import InputError
from dkernel.linalg.blas import one_blas_thread
from dkernel.lowrank.core import NotSemidefinite, sound_inverse
from dkernel.lowrank.factor import ColumnFactor
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.indefinite import require_semidefinite, select_by_sketch, signed_features
from dkernel.lowrank.lowrank import LowRank
from dkernel.lowrank.methods import METHODS, Method, method_name
from dkernel.lowrank.refinement import EIGENVALUE_RTOL, SampledSpectrum, too_few_columns
from dkernel.lowrank.selection import Selection, best_of_whole, unweighted
from dkernel.lowrank.tolerance import fewest_columns
from dkernel.matrices.matrix import Matrix
from dkernel.parameters import RandomState, integer, number, seed

#: The default tolerance, and the most columns that one may take by default.
_TOL = 0.01
_CAP = 2000
_METHOD = "adaptive"
#: The c×c arrays that are held at once while the core is inverted.
CORES = 6


def require_matrix(matrix: object, what: str) -> None:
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


def _select(matrix: Matrix, method: Method, count: int, rng: np.random.Generator) -> Selection:
    if count == matrix.shape[0] and not method.exhaustive:
        return unweighted(matrix.subset(np.arange(count)))
    return method.select(matrix, count, rng)


def _features(matrix: Matrix, selection: Selection) -> FeatureMap:
    """Unless W is known to be semidefinite, its core is read again, as a check."""
    if selection.upper is not None and matrix.known_semidefinite:
        diagonal = matrix.subset_diagonal(selection.landmarks)
        root = sound_inverse(selection.upper, diagonal.sum(), matrix.rounding)
        if root is not None:
            return FeatureMap.of(matrix, selection.landmarks, root, diagonal.max())
    return FeatureMap.of_core(matrix, selection.landmarks)


def _sample(matrix: Matrix, method: Method, count: int, seed: int) -> tuple[Selection, FeatureMap]:
    """Nyström's method as it is defined, unless the entries read show that W is indefinite."""
    rng = np.random.default_rng(seed)
    selection = None
    with suppress(NotSemidefinite):
        selection = _select(matrix, method, count, rng)
        features = _features(matrix, selection)
        selection = replace(selection, upper=None)  # The result need not hold it.
        if not matrix.known_semidefinite:
            require_semidefinite(matrix, selection.landmarks, features, method.pivots)
        return selection, features
    # How far the pivots got depends on rounding, so the draws start anew.
    rng = np.random.default_rng([seed, 2])
    if selection is None or (method.pivots and count < matrix.shape[0]):
        selection = select_by_sketch(matrix, count, rng, method.select)
    return selection, signed_features(matrix, selection.landmarks, method.uniform, rng)


@one_blas_thread()
def _build(matrix: Matrix, name: str, seed: int, rank: int | None, count: int) -> LowRank:
    require_core_fits(count)
    method = METHODS[name]
    selection, features = _sample(matrix, method, count, seed)
    if rank is not None and rank < len(selection.landmarks):
        truncate = method.truncate if features.signs is None else best_of_whole
        features = truncate(matrix, selection, features, rank)
    factor = ColumnFactor(matrix, selection.landmarks, features)
    return LowRank(factor, name, selection, features, matrix, seed)


@one_blas_thread()
def _best_of_rank(matrix: Matrix, rank: int, seed: int) -> LowRank:
    """From sampled columns if their eigenvalues are right, and else by passes or more columns."""
    n = matrix.shape[0]
    count = min(most_columns(None, rank), n)
    if count == n:
        return _build(matrix, _METHOD, seed, rank, count)
    while True:
        require_core_fits(count)
        selection, features = _sample(matrix, METHODS[_METHOD], count, seed)
        sampled = SampledSpectrum(matrix, selection.landmarks, features, rank, seed)
        if matrix.affords_passes and not sampled.suffices():
            return LowRank(*sampled.refined(_METHOD), matrix, seed)
        if matrix.affords_passes or sampled.shortfall <= EIGENVALUE_RTOL:
            break
        if count >= _CAP or len(selection.landmarks) < count:
            warnings.warn(too_few_columns(count, sampled.shortfall), stacklevel=4)
            break
        count = min(3 * count, _CAP, n)
    features = sampled.truncated()
    factor = ColumnFactor(matrix, selection.landmarks, features)
    return LowRank(factor, _METHOD, selection, features, matrix, seed)


def approximate(
    W: Matrix,
    n_columns: int | None = None,
    rank: int | None = None,
    tol: float | None = None,
    method: str | None = None,
    random_state: RandomState = 0,
) -> LowRank:
    """Approximate a symmetric matrix from some of its columns, by Nyström's method.

    The result is F diag(signs) Fᵀ. If the entries that are read show that W is not positive
    semidefinite, its core is regularised, and some signs may be −1.

    Parameters
    ----------
    W : KernelMatrix or StoredMatrix
        A square, symmetric matrix.
    n_columns : int, optional
        Select this many columns, or fewer if they already reproduce W. With `tol`, the most to
        select: 2,000 if not given.
    rank : int, optional
        Keep this many eigenpairs, the largest in magnitude. Without `n_columns` it takes
        4 × rank + 20 columns. Without `method` too, it goes on to passes over W if those leave an
        eigenvalue more than about 1% off. All of W's columns are then in `indices`.
    tol : float, optional
        Take as few columns as reach this relative Frobenius error. With none of `n_columns`,
        `rank` and `tol`, it is 0.01.
    method : str, optional
        How to select the columns, by default "adaptive":

        - "adaptive": a surplus of random pivots, cut back by backward elimination;
        - "rpcholesky": randomly pivoted Cholesky [1]_ [2]_;
        - "uniform" (or "nbkm"): distinct columns, uniformly [3]_;
        - "kbla": independent draws by squared column norm, which costs a sweep of W;
        - "ikbla": the columns of largest norm, which costs the same;
        - "diagonal": independent draws by the square of the diagonal [4]_;
        - "ns": as "uniform", but cut to a rank by degree-normalised eigenvectors [5]_.
    random_state : int, numpy.random.Generator or None, default=0
        A seed, a generator to draw one from, or None for a fresh one.

    Returns
    -------
    LowRank
        The approximation. Its factor is computed when it is asked for.

    Raises
    ------
    InputError
        If a parameter is invalid, the core would not fit in memory, or the entries that are read
        show that W is not finite or not symmetric.

    Warns
    -----
    AccuracyWarning
        If `tol` is not reached, or takes more than half of all columns. Also if `rank` falls short
        on a computed matrix of over 50,000 rows, which gets more columns in place of passes.

    See Also
    --------
    compare : The methods' errors and times on one matrix.
    Nystroem : The same, as a scikit-learn transformer.

    References
    ----------
    .. [1] Y. Chen, E. Epperly, J. Tropp and R. Webber, "Randomly pivoted Cholesky", arXiv
       2207.06503.
    .. [2] E. Epperly, J. Tropp and R. Webber, "Embrace rejection: kernel matrix approximation by
       accelerated randomly pivoted Cholesky", arXiv 2410.03969.
    .. [3] C. Williams and M. Seeger, "Using the Nyström method to speed up kernel machines",
       NeurIPS 2001.
    .. [4] P. Drineas and M. Mahoney, "On the Nyström method for approximating a Gram matrix for
       improved kernel-based learning", JMLR 2005.
    .. [5] C. Fowlkes, S. Belongie, F. Chung and J. Malik, "Spectral grouping using the Nyström
       method", IEEE TPAMI 2004.

    Examples
    --------
    >>> import numpy as np
    >>> import dkernel as dk
    >>> points = np.random.default_rng(0).normal(size=(500, 3))
    >>> dk.approximate(dk.KernelMatrix(points), tol=1e-3).error() < 1e-3
    True
    """
    require_matrix(W, "approximate")
    name = _METHOD if method is None else method_name(method)
    count = None if n_columns is None else integer("n_columns", n_columns)
    if rank is not None:
        rank = integer("rank", rank)
        if tol is not None:
            raise InputError("rank and tol each decide the factor's width. Give only one of them.")
        if count and rank > count:
            raise InputError(f"rank={rank} needs as many columns, but n_columns is {count}.")
    if rank and not count and method is None:
        return _best_of_rank(W, rank, seed(random_state))
    build = partial(_build, W, name, seed(random_state), rank)
    most = min(most_columns(count, rank), W.shape[0])
    if tol is None and (count or rank):
        return build(most)
    tol = _TOL if tol is None else number("tol", tol)

    def trial(count: int) -> tuple[LowRank, float]:
        result = build(count)
        return result, result.estimate_against(tol).high

    return fewest_columns(trial, tol, most, W.shape[0])
