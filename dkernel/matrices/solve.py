"""(W + αI) x = b, by preconditioned conjugate gradients. Each step is one pass over the matrix."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dkernel.engine import limits
from dkernel.engine.inputs import as_right_side
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows
from dkernel.errors import AccuracyWarning, InputError
from dkernel.linalg.blas import one_blas_thread
from dkernel.matrices.public import Data
from dkernel.matrices.vecchia import Preconditioner, precondition
from dkernel.parameters import integer, number

if TYPE_CHECKING:
    from dkernel.matrices.matrix import Matrix

#: The arrays of the right sides' size that are held at once.
_VECTORS = 8
#: Where α is less, this share of the mean diagonal stands for it in the preconditioner.
_LEAST_NOISE = 1e-10


class Solution(NamedTuple):
    values: np.ndarray
    #: The largest |b − (W + αI) x| / |b| among the right sides, from a product of its own.
    residual: float
    products: int


def _ratios(tops: np.ndarray, bottoms: np.ndarray) -> np.ndarray:
    return np.divide(tops, bottoms, out=np.zeros_like(tops), where=bottoms > 0)


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", first, second)


@one_blas_thread()
def conjugate_gradients(
    matrix: Matrix,
    noise: np.ndarray,
    sides: np.ndarray,
    preconditioner: Preconditioner,
    tol: float,
    most_products: int,
    dtype: DTypeLike = np.float64,
    rough: Matrix | None = None,
) -> Solution:
    """Solve (W + diag(noise)) X = `sides`, with entries and products in `dtype`.

    Each column has its own recurrence, and all share the products. The residual that those carry
    drifts from the true one, so they start again from that, for as long as it falls. The
    recurrences may therefore run on a `rough` copy of W in float32: mixed-precision refinement. If
    that does not converge, W itself takes over, with all of `most_products`.
    """
    products = 0

    def times(vectors: np.ndarray, copy: Matrix | None = None) -> np.ndarray:
        nonlocal products
        products += 1
        cast = ArrayRows(vectors.astype(copy.dtype if copy else dtype, order="C"), checked=True)
        return collect("solve", (copy or matrix).product_rows(cast))[0] + noise[:, None] * vectors

    units = np.abs(sides).max(axis=0)
    sides = sides / np.where(units > 0, units, 1)
    sizes = _dots(sides, sides)

    def worst(residuals: np.ndarray) -> float:
        return float(np.sqrt(_ratios(_dots(residuals, residuals), sizes).max()))

    values = np.zeros_like(sides)
    residuals = sides.copy()
    checked = worst(residuals)
    while checked > tol and products + 1 < most_products:
        directions = np.zeros_like(sides)
        previous = np.zeros(sides.shape[1])
        while worst(residuals) > 0.9 * tol and products + 1 < most_products:
            preconditioned = preconditioner(residuals)
            current = _dots(residuals, preconditioned)
            directions = preconditioned + _ratios(current, previous) * directions
            images = times(directions, rough)
            curvatures = _dots(directions, images)
            _require_definite(curvatures, directions, images)
            steps = _ratios(current, curvatures)
            values += steps * directions
            residuals -= steps * images
            previous = current
        residuals = sides - times(values)
        before = checked
        checked = worst(residuals)
        stalled = checked > before / 2
        if rough and (stalled or products + 1 >= most_products):
            rough = None
            most_products += products
        elif stalled:
            break
    return Solution(values * units, checked, products)


def _require_definite(curvatures: np.ndarray, directions: np.ndarray, images: np.ndarray) -> None:
    if (curvatures < -1e-4 * np.sqrt(_dots(directions, directions) * _dots(images, images))).any():
        raise InputError(
            "W + alpha × I is not positive definite, so conjugate gradients cannot solve it. Raise "
            "alpha above the size of W's most negative eigenvalue."
        )


def solve(matrix: Matrix, b: Data, alpha: float, tol: float, max_products: int) -> np.ndarray:
    """Check the parameters, solve, and warn if the residual is above `tol`."""
    alpha = number("alpha", alpha, "non-negative")
    tol = number("tol", tol)
    most = integer("max_products", max_products, 2)
    matrix.require_symmetric("solve")
    sides = as_right_side(b, "b", matrix.unordered)
    if len(sides.shape) > 2 or len(sides) != matrix.shape[0] or sides.sparse:
        raise InputError(
            f"b has shape {sides.shape}. Give a dense vector or matrix of {matrix.shape[0]} rows."
        )
    limits.require_memory(
        8 * _VECTORS * len(sides) * sides.width,
        f"Solving for {sides.width:,} right sides of {len(sides):,} rows",
        "Solve for fewer at a time.",
    )
    given = collect("right-sides", sides)[0]
    if not given.size:
        return np.empty(given.shape)
    matrix.verify_symmetry()
    diagonal = np.abs(collect("diagonal", matrix.diagonal_rows())[0]).mean()
    noise = np.full(len(given), alpha)
    with one_blas_thread():
        preconditioner = precondition(matrix, noise.clip(_LEAST_NOISE * (diagonal or 1)), 0)
    columns = given.reshape(len(given), -1).astype(np.float64)
    found = conjugate_gradients(matrix, noise, columns, preconditioner, tol, most)
    if not found.residual <= tol:
        warnings.warn(
            f"The solve did not converge: after {found.products} products its relative residual "
            f"is {found.residual:.2g}, and tol is {tol:g}. Raise alpha, tol or max_products.",
            AccuracyWarning,
            stacklevel=3,
        )
    return found.values.reshape(given.shape)
