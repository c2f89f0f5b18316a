"""Classical multidimensional scaling (Torgerson, 1952), or principal coordinates (Gower, 1966).

The coordinates are the leading eigenvectors of −½ H D² H, each times its eigenvalue's root. D² has
the squared distances and H takes off means. For Euclidean distances that is PCA.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dkernel.backend.squared_product import squared_product
from dkernel.engine.blocks import Block
from dkernel.engine.passes import sample_positions
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows, like
from dkernel.errors import InputError
from dkernel.learning.centring import centred_pairs
from dkernel.learning.pca import fit_pca, signs_of
from dkernel.linalg.blas import one_blas_thread
from dkernel.linalg.eigen import inverse_roots, leading_eigenpairs
from dkernel.matrices.computed import KernelMatrix
from dkernel.matrices.krylov import start_width
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.reductions import EntryReduction, State
from dkernel.parameters import integer

#: Each residual's share of its eigenvalue, which leaves that right to about its square.
_RTOL = 1e-3
#: Up to so many rows, the whole matrix is decomposed.
_DENSE_ROWS = 1000
#: The columns that give the first vectors, beyond two for each.
_SAMPLED = 64
#: Distances from |x|² + |y|² − 2x·y are off by the root of the rounding, as a share of the largest.
_ROUNDING = {4: 1e-3, 8: 1e-7}


def _not_distances(value: float, row: int, column: int) -> InputError:
    fault = "Negative values in data" if value < 0 else "The diagonal is not zero"
    return InputError(
        f"{fault}: row {row}, column {column} holds {value:.6g}, so these are not distances. For "
        'similarities, use kernel="precomputed" in KernelPCA or SpectralClustering, or '
        "--similarities."
    )


def rounding_slack(matrix: Matrix, largest: float) -> float:
    """What rounding may have left where a distance should be zero."""
    return _ROUNDING[matrix.dtype.itemsize] * largest


def require_distances(
    entries: np.ndarray, rows: np.ndarray, columns: np.ndarray, slack: float
) -> None:
    """Of the entries where some rows and columns meet, each in increasing order."""
    if entries.min() < -slack:
        i, j = np.unravel_index(entries.argmin(), entries.shape)
        raise _not_distances(entries[i, j], rows[i], columns[j])
    places = np.searchsorted(columns, rows).clip(max=len(columns) - 1)
    diagonal = np.where(columns[places] == rows, entries[np.arange(len(rows)), places], 0)
    if diagonal.max() > slack:
        raise _not_distances(diagonal.max(), rows[diagonal.argmax()], rows[diagonal.argmax()])


@dataclass(frozen=True)
class _SquaresProduct(EntryReduction):
    """The product of the squared entries with the one extra input. They are checked on the way."""

    width: int
    slack: float

    def empty(self, rows: int) -> State:
        return (np.zeros((rows, self.width)),)

    def absorb(self, state: State, entries: np.ndarray, rows: Block, columns: Block) -> None:
        (total,) = state
        product, least = squared_product(entries, columns.arrays[0])
        total += product
        diagonal = entries.diagonal(rows.first - columns.first)
        if max(-least, diagonal.max(initial=0)) > self.slack:
            down, across = map(np.arange, entries.shape)
            require_distances(entries, rows.first + down, columns.first + across, self.slack)


def _inner_products(distances: np.ndarray) -> np.ndarray:
    """−½ D², without the means of its rows and of its columns."""
    products = -0.5 * distances**2
    products -= products.mean(axis=0)
    return products - products.mean(axis=1, keepdims=True)


def _of_whole(matrix: Matrix, count: int) -> tuple[np.ndarray, np.ndarray]:
    everyone = np.arange(matrix.shape[0])
    distances = matrix.core(matrix.subset(everyone))
    unit = distances.max()
    require_distances(distances, everyone, everyone, rounding_slack(matrix, unit))
    values, vectors = leading_eigenpairs(_inner_products(distances / (unit or 1)), count)
    real = np.count_nonzero(values > 8 * matrix.rounding * np.sqrt(len(distances)))
    return unit * np.sqrt(values[:real]), vectors[:, :real]


def _by_passes(matrix: Matrix, count: int) -> tuple[np.ndarray, np.ndarray]:
    """They start from the leading singular vectors of some columns."""
    matrix.prepare_passes()
    width = start_width(count)
    sampled = matrix.subset(sample_positions(matrix.shape[0], 2 * width + _SAMPLED))
    (columns,) = collect("columns", matrix.subset_columns(sampled))
    matrix.require_symmetric_core(columns[sampled.indices], sampled)
    largest = float(np.abs(columns).max())
    if (
        not np.finfo(matrix.dtype).tiny ** 0.35
        < (largest or 1)
        < np.finfo(matrix.dtype).max ** 0.35
    ):
        raise InputError(
            f"The distances reach {largest:.3g}, and their squares leave {matrix.dtype}'s range. "
            "Scale them toward 1."
        )
    products = _inner_products(columns / (largest or 1))
    start = products @ leading_eigenpairs(products.T @ products, width)[1]
    slack = rounding_slack(matrix, largest)

    def product(vectors: Rows) -> Rows:
        reduction = _SquaresProduct(vectors.width, slack)
        halves = ArrayRows(-0.5 * vectors.array)
        result = [like(np.float64, vectors.width)]
        return matrix.reduce("product", reduction, [halves], result, vectors.width + 4)[0]

    pairs = centred_pairs(matrix, product, count, _RTOL, ArrayRows(start), largest**2 / 2)
    return np.sqrt(pairs.values), pairs.images * inverse_roots(pairs.values) ** 2


def fit_mds(data: Matrix | Rows, n_components: int) -> tuple[np.ndarray, Rows]:
    """The eigenvalues and the coordinates, from a matrix of distances or from points.

    Coordinates past the last positive eigenvalue are zero.
    """
    count = integer("n_components", n_components)
    n = data.shape[0]
    if count > n:
        raise InputError(f"n_components={count} exceeds n_samples={n}. Ask for fewer.")
    if isinstance(data, Rows):
        model, rows = fit_pca(KernelMatrix(data, kernel="linear"), count)
        return model.values, rows
    if data.sparse_rows():
        raise InputError(
            "The distances are sparse, but scaling needs all of them. Make them dense."
        )
    data.require_symmetric("Classical scaling")
    with one_blas_thread():
        roots, vectors = (_of_whole if n <= _DENSE_ROWS else _by_passes)(data, count)
    missing = 0, count - len(roots)
    coordinates = np.pad(vectors * signs_of(vectors) * roots, [(0, 0), missing])
    return np.pad(roots**2, missing), ArrayRows(coordinates.astype(data.dtype), lazy=data.lazy)
