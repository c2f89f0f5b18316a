"""Nyström's method for symmetric matrices that are not semidefinite.

Their core U has eigenvalues near zero by chance, and inverting those magnifies noise without bound.
So W ≈ C N Cᵀ with N = Re (U + z)⁻¹, for a complex shift z. The imaginary part is Tikhonov's
regularisation, λ / (λ² + b²). The real part makes up for a diagonal that is too low or too high, as
a zero one is. The shift is the one that best predicts columns which it was not fitted to.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.backend.entries import squared_lengths
from dkernel.engine.passes import reduce_rows, sample_positions
from dkernel.engine.persist import persist
from dkernel.engine.rows import Positions, like, map_rows
from dkernel.engine.sampling import WeightedSampler, largest
from dkernel.lowrank.core import PSD_RTOL, inverse_cholesky, not_semidefinite, require_range
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.gram import gram
from dkernel.lowrank.products import product
from dkernel.lowrank.selection import Selection, unweighted
from dkernel.matrices import tall
from dkernel.matrices.computed import KernelMatrix
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.subset import Subset

#: The columns on which a shift is judged.
_VALIDATION = 128
#: The shifts that are tried first, relative to the core's size.
_SHIFTS = np.outer(10.0 ** np.arange(-8, 3), np.exp(1j * np.pi * np.array([0.5, 0.25, 0.1, 0.75])))
#: A squared error from a Gram matrix is rounding below this share of its terms.
_CANCELLED = 1e-14
#: The rows and columns that are looked at for signs that a matrix is not semidefinite.
_SUSPECTS = 16


def select_by_sketch(
    matrix: Matrix,
    count: int,
    rng: np.random.Generator,
    select: Callable[[Matrix, int, np.random.Generator], Selection],
) -> Selection:
    """A pivoting method's choice, made on P Pᵀ for some uniform columns P.

    That is semidefinite, and in proportion to W² on average. Its residual diagonal is about what
    the chosen columns do not span of each other one.
    """
    n = matrix.shape[0]
    pilot = matrix.subset(np.sort(rng.choice(n, min(n, 2 * count + 32), replace=False)))
    columns = matrix.subset_columns(pilot)
    size = tall.largest_entry(columns := persist(columns, "sketch"))
    chosen = np.empty(0, np.int64)
    if size:
        sketch = KernelMatrix(tall.scaled(columns, 1 / size), kernel="linear")
        chosen = select(sketch, count, rng).landmarks.indices
    # If the sketch runs out, the matrix's rank may be reached. Or it is sparse, and mostly unseen.
    others = rng.choice(n, min(n, 2 * count), replace=False)
    others = others[~np.isin(others, chosen)][: count - len(chosen)]
    return unweighted(matrix.subset(np.concatenate([chosen, others])))


@dataclass(frozen=True, eq=False)
class _Validation:
    """Predicts some columns H as C V y, in the eigenvectors V of the core."""

    #: The core's eigenvalues, and (C V)ᵀ (C V).
    values: np.ndarray
    gram: np.ndarray
    #: (C V)ᵀ H, and each column's ‖h‖².
    cross: np.ndarray
    squares: np.ndarray
    #: Gives y for each column, from the eigenvalues of (U + z)⁻¹.
    predict: Callable[[np.ndarray], np.ndarray]
    #: How many of the columns outside C each stands for.
    weights: np.ndarray

    def error(self, shift: complex) -> float:
        """Estimates ‖W − C N Cᵀ‖². Infinite unless that is clearly less than ‖W‖²."""
        inverse = 1 / (self.values + shift)
        kept = inverse.real * self.values  # the eigenvalues of N U
        lengths = self.gram.diagonal()
        on_landmarks = lengths @ (1 - kept) ** 2

        y = self.predict(inverse)
        predicted = np.einsum("ij,ij->j", y, product(self.gram, y))
        changes = predicted - 2 * np.einsum("ij,ij->j", y, self.cross)  # ‖h − C V y‖² − ‖h‖²
        rounding = _CANCELLED * (self.squares + lengths.max() * squared_lengths(y.T))
        elsewhere = self.weights @ np.maximum(self.squares + changes, rounding)

        # ‖C N Cᵀ‖² is known exactly. What H has not seen of it is taken to be as wrong as the rest.
        mass = np.einsum("ij,ji->", scaled := self.gram * inverse.real, scaled)
        unseen = max(mass - lengths @ kept**2 - self.weights @ predicted, 0)
        whole = self.weights @ self.squares
        unseen *= min(elsewhere / whole, 1) if whole else 1

        shares = self.weights * changes / lengths.sum()  # whose squares stay in range
        margin = 2 * shares.std() * np.sqrt(len(shares))  # two standard errors
        if (on_landmarks + unseen) / lengths.sum() + shares.sum() + margin >= 1:
            return np.inf
        return on_landmarks + unseen + elsewhere

    def best_shift(self) -> complex | None:
        size = max(np.abs(self.values).max(), np.sqrt(self.gram.diagonal().max()))
        errors = {shift: self.error(shift) for shift in size * _SHIFTS.ravel()}
        for step in 0.5, 0.25, 0.125:  # bisection, in decades
            best = min(errors, key=errors.__getitem__)
            errors |= {shift: self.error(shift) for shift in (best / 10**step, best * 10**step)}
        # Among equals the first wins, so that rounding does not decide.
        least = min(errors.values())
        return next((z for z, error in errors.items() if error < least * (1 + 1e-6) + 1e-300), None)


def _left_out(rows: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    """Landmark j's column from the others alone. Its residual is C A eⱼ / Aⱼⱼ, for A = (U + z)⁻¹.

    `rows` has Vᵀ eⱼ for each.
    """
    return rows - (inverse[:, None] * rows / (inverse @ rows**2)).real


def _leave_one_out(n: int, values: np.ndarray, axes: np.ndarray, inner: np.ndarray) -> _Validation:
    """Uniform landmarks stand for the other columns, so nothing more need be read."""
    rows = axes[sample_positions(len(axes), _VALIDATION)].T
    cross = product(inner, rows)
    squares = np.einsum("ij,ij->j", rows, cross)
    weights = np.full(len(squares), (n - len(axes)) / len(squares))
    return _Validation(values, inner, cross, squares, partial(_left_out, rows), weights)


def _from_entries(entries: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    """`entries` has Vᵀ times each column's entries in the landmarks' rows."""
    return inverse.real[:, None] * entries


def _importance(
    whitening: np.ndarray, landmarks: np.ndarray, share: float, rows: np.ndarray, at: np.ndarray
) -> np.ndarray:
    return np.where(np.isin(at, landmarks), 0, squared_lengths(rows @ whitening) + share)


def _cross_products(columns: np.ndarray, held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return columns.T @ held_out, squared_lengths(held_out.T)


def _hold_out(
    matrix: Matrix,
    landmarks: Subset,
    values: np.ndarray,
    axes: np.ndarray,
    inner: np.ndarray,
    rng: np.random.Generator,
) -> _Validation:
    """Further columns, drawn uniformly and by their rows' leverage in C, where N extrapolates."""
    n = matrix.shape[0]
    columns = matrix.subset_columns(landmarks)
    root = inverse_cholesky(inner + np.eye(len(inner)) * 1e-10 * inner.trace(), 0)
    assert root is not None
    importance = partial(_importance, product(axes, root), landmarks.indices, len(axes) / n)
    importances = map_rows(importance, columns, Positions(n), like=like(float), work=axes.size)
    sampler = WeightedSampler(persist(importances, "leverage"))
    drawn, chances = sampler.at((rng.random(_VALIDATION) + np.arange(_VALIDATION)) / _VALIDATION)

    held_out = matrix.subset(drawn)
    inputs = columns, matrix.subset_columns(held_out)
    cross, squares = reduce_rows("validate", _cross_products, *inputs, work=len(axes) * len(drawn))
    predict = partial(_from_entries, axes.T @ matrix.block(held_out, landmarks).T)
    weights = sampler.total / (len(drawn) * chances)
    return _Validation(values, inner, axes.T @ cross, squares, predict, weights)


def _regularised_inverse(
    matrix: Matrix, landmarks: Subset, core: np.ndarray, uniform: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of N, without those that add only rounding."""
    n = matrix.shape[0]
    values, axes = np.linalg.eigh((core + core.T) / 2)
    nothing = values[:0], axes[:, :0]
    if len(core) == n:
        kept = np.abs(values) > 4 * matrix.rounding * np.abs(values).max()
        return 1 / values[kept], axes[:, kept]

    products = gram(matrix.subset_columns(landmarks))
    require_range(matrix, landmarks, np.sqrt(products.diagonal()))
    if not products.any():
        return nothing
    inner = product(product(axes.T, products), axes)
    if uniform:
        shift = _leave_one_out(n, values, axes, inner).best_shift()
    else:
        shift = _hold_out(matrix, landmarks, values, axes, inner, rng).best_shift()
    if shift is None:
        return nothing
    kept = inner.diagonal() > _CANCELLED * inner.diagonal().max()
    return (1 / (values + shift)).real[kept], axes[:, kept]


def signed_features(
    matrix: Matrix, landmarks: Subset, uniform: bool, rng: np.random.Generator
) -> FeatureMap:
    """The features F and signs S for which F S Fᵀ = C N Cᵀ. Repeats of a column get none."""
    first = np.sort(np.unique(landmarks.indices, return_index=True)[1])
    core = matrix.core(landmarks[first])
    require_range(matrix, landmarks, core)
    inverse, axes = _regularised_inverse(matrix, landmarks[first], core, uniform, rng)
    if not len(inverse):  # The zero matrix is the best that these columns are known to give.
        inverse = np.zeros(1)
        axes = np.zeros((len(first), 1))
    order = np.argsort(inverse < 0, kind="stable")
    coefficients = np.zeros((len(landmarks), len(inverse)))
    coefficients[first] = (axes * np.sqrt(np.abs(inverse)))[:, order]
    signs = np.where(inverse[order] < 0, -1.0, 1.0)
    return FeatureMap.of(matrix, landmarks, coefficients, np.abs(core).max(), signs)


def _row_checks(
    root: np.ndarray, left_out: np.ndarray, judged: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Each row's ‖f‖², and what leaving out the `judged` landmarks adds to its squared error."""
    changes = squared_lengths(columns @ left_out) - squared_lengths(columns[:, judged])
    return np.column_stack([squared_lengths(columns @ root), changes])


def _excess(checks: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    return checks[:, 0] - diagonal


def _zero_diagonal(diagonal: np.ndarray, positions: np.ndarray) -> list[int]:
    return positions[diagonal == 0][:_SUSPECTS].tolist()


def _first_suspects(first: list[int], second: list[int]) -> list[int]:
    return (first + second)[:_SUSPECTS]


def require_semidefinite(
    matrix: Matrix, landmarks: Subset, features: FeatureMap, reads_diagonal: bool
) -> None:
    """Raise `NotSemidefinite` if Nyström's features break what holds for semidefinite matrices.

    Noise can leave the core positive definite, yet so close to singular that they are wild. No
    ‖fᵢ‖² may exceed Wᵢᵢ, and the residual may not exceed the matrix. One pass over the columns.
    """
    root = features.coefficients
    judged = np.flatnonzero(root.any(axis=1))[-2 * _SUSPECTS :]
    left_out = root @ root[judged].T / squared_lengths(root[judged])  # as in `_left_out`
    function = partial(_row_checks, root, left_out, judged)
    columns = matrix.subset_columns(landmarks)
    checks = persist(map_rows(function, columns, like=like(float, 2), work=root.size), "check-core")
    size = matrix.core(landmarks).diagonal().max()
    if reduce_rows("total", partial(np.sum, axis=0), checks)[1] > PSD_RTOL * size**2:
        raise not_semidefinite("its columns predict each other worse than zeros do")

    if reads_diagonal:
        diagonal = matrix.diagonal_rows()
        rows, excess = largest(map_rows(_excess, checks, diagonal, like=like(float)), 1)
        inputs = diagonal, Positions(len(diagonal))
        zeros = reduce_rows("check-diagonal", _zero_diagonal, *inputs, merge=_first_suspects)
        if zeros and tall.largest_entry(matrix.subset_columns(matrix.subset(np.array(zeros)))):
            raise not_semidefinite("a row is zero on the diagonal, but not elsewhere")
    else:  # Only a row that exceeds the core's diagonal is worth a read.
        rows, lengths = largest(tall.column(checks, 0), _SUSPECTS)
        suspects = matrix.subset(rows[long := lengths > size * (1 + PSD_RTOL)])
        excess = lengths[long] - matrix.block(suspects, suspects).diagonal()
    if excess.max(initial=0) > PSD_RTOL * size:
        raise not_semidefinite(
            f"the residual's diagonal is negative in row {rows[excess.argmax()]}"
        )
