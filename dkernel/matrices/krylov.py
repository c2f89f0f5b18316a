"""Leading eigenpairs of a symmetric operator, by block Krylov iteration with thick restarts.

Each step is one pass: the product with a block of vectors. The Rayleigh-Ritz pairs (θ, v) of all
blocks so far are found, and their residuals W v − θ v make the next block. That spans the same
space as block Lanczos, but the residuals are formed, and so are true whatever the rounding.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.engine import limits, rehearsal
from dkernel.engine.passes import reduce_rows
from dkernel.engine.persist import persist
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Positions, Rows, like, map_rows
from dkernel.errors import InputError
from dkernel.linalg.blas import one_blas_thread
from dkernel.matrices.tall import as_type, combination, inner, side_by_side

#: Maps a block of float64 vectors to the operator's product with it.
Operator = Callable[[Rows], Rows]

#: Random vectors in the first block. They find what a given start is orthogonal to.
_PROBES = 8
#: The blocks in a basis when it is restarted, and afterwards.
_MOST_BLOCKS = 8
_KEPT_BLOCKS = 3
#: Flat spectra take some tens of passes.
_MOST_PASSES = 150
#: An operator of up to so many rows, or so many blocks, is applied to the identity.
_DENSE_ROWS = 256
_DENSE_BLOCKS = 5
#: ‖W − Wᵀ‖ beyond this share of ‖W‖ is more than a float32 product's rounding.
_SUSPECT = 2e-6


@dataclass(frozen=True, eq=False)
class RitzPairs:
    values: np.ndarray
    #: Orthonormal, each with its largest entry positive.
    vectors: Rows
    #: The operator times the vectors.
    images: Rows
    #: Each ‖W v − θ v‖, over the largest |θ|.
    residuals: np.ndarray
    converged: bool


def start_width(count: int) -> int:
    """The columns of a good start for so many pairs. The surplus widens the spectral gap."""
    return count + max(6, count // 5)


def _keep(rows: Rows, name: str) -> Rows:
    """Blocks of moderate size come to the client, so that the algebra needs no trips."""
    if rows.nbytes > limits.KEPT_BYTES // 4:
        return persist(rows, name)
    return ArrayRows(collect(name, rows)[0])


def _normal(seed: int, width: int, positions: np.ndarray) -> np.ndarray:
    return np.random.default_rng([seed, positions[0]]).standard_normal((len(positions), width))


def _orthonormal(block: Rows, basis: list[Rows]) -> list[Rows]:
    """What a block adds to an orthonormal basis, if anything. Two rounds of SVQB.

    Directions that are lost in the rounding of the Gram matrix are dropped.
    """
    known = sum(each.width for each in basis)
    for _ in range(2):
        both = side_by_side([*basis, block])
        along, gram = np.split(inner(both, block), [known])
        lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        values, axes = np.linalg.eigh((gram - along.T @ along) / np.outer(lengths, lengths))
        if not (new := values > 1e-12).any():
            return []
        right = axes[:, new] / np.sqrt(values[new]) / lengths[:, None]
        block = _keep(combination((both, np.vstack([-along @ right, right]))), "orthonormalise")
    return [block]


def _first_block(n: int, width: int, start: Rows | None, seed: int) -> Rows:
    """The start, and then random vectors up to the width."""
    if n <= max(_DENSE_ROWS, _DENSE_BLOCKS * width):
        limits.require_memory(64 * n * n, f"The eigenvectors of {n:,} rows", "Ask for fewer.")
        return ArrayRows(np.eye(n))
    blocks = [] if start is None else _orthonormal(_keep(as_type(start), "start"), [])
    missing = max(width - sum(each.width for each in blocks), _PROBES)
    probes = map_rows(partial(_normal, seed, missing), Positions(n), like=like(np.float64, missing))
    blocks += _orthonormal(_keep(probes, "start"), blocks)
    return _keep(side_by_side(blocks), "start")


def _looks_asymmetric(projection: np.ndarray, n: int, largest_residual: float) -> bool:
    """For unit random x and y, xᵀ (W − Wᵀ) y is about ‖W − Wᵀ‖ / n, in the Frobenius norm.

    Both arguments are of the first block, and relative to the largest Ritz value.
    """
    probed = projection if len(projection) == n else projection[-_PROBES:, -_PROBES:]
    size = max(float(np.linalg.norm(projection)), largest_residual)
    return np.abs(probed - probed.T).max() * n > 4 * _SUSPECT * size


def _extremes(block: np.ndarray) -> np.ndarray:
    return np.stack([block.max(axis=0), -block.min(axis=0)])


def _is_done(keys: np.ndarray, residuals: np.ndarray, allowed: np.ndarray, count: int) -> bool:
    """Whether the wanted pairs have converged, and no other could still displace the last."""
    last = count - 1
    reach = keys[count:] + residuals[count:]
    return bool(
        (residuals[:count] <= allowed[:count]).all() and (reach <= keys[last] + allowed[last]).all()
    )


@one_blas_thread()
def block_krylov(
    apply: Operator,
    n: int,
    count: int,
    tol: float,
    rtol: float = 0,
    start: Rows | None = None,
    by_magnitude: bool = False,
    seed: int = 0,
    verify: Callable[[], None] | None = None,
    atol: float = 0,
) -> RitzPairs:
    """The `count` largest eigenpairs of an n×n operator, in falling order.

    Parameters
    ----------
    tol, rtol, atol
        A residual may reach `tol` × the largest |λ|, or `rtol` × its own, or `atol`.
    start
        Up to `start_width(count)` vectors that are close to the leading ones.
    verify
        Refuses asymmetry. It is called if the first pass casts doubt.
    """
    width = min(start_width(count) + _PROBES, n)
    basis = [_first_block(n, width, start, seed)]
    images: list[Rows] = []
    projection = np.empty((0, 0))
    for step in range(_MOST_PASSES):
        images.append(_keep(as_type(apply(basis[-1])), "product"))
        columns = inner(side_by_side(basis), images[-1])
        if not np.isfinite(columns).all():
            raise InputError("The matrix's products overflow. Scale it toward 1.")
        known = len(projection)
        projection = np.block([[projection, columns[:known]], [columns.T]])

        values, axes = np.linalg.eigh((projection + projection.T) / 2)
        scale = np.abs(values).max() or 1.0
        keys = (np.abs(values) if by_magnitude else values) / scale
        order = np.argsort(-keys, kind="stable")
        values = values[order]
        axes = axes[:, order]
        keys = keys[order]
        terms = (images, axes[:, :width]), (basis, -axes[:, :width] * values[:width])
        scaled = ((side_by_side(blocks), right / scale) for blocks, right in terms)
        block = _keep(combination(*scaled), "residuals")
        residuals = np.sqrt(inner(block, block).diagonal())

        if not step and verify and _looks_asymmetric(projection / scale, n, residuals.max()):
            verify()
        allowed = np.maximum(max(tol, atol / scale), rtol * np.abs(keys[:width]))
        converged = _is_done(keys[:width], residuals, allowed, count)
        # One pass says nothing of the eigenvectors that only the random vectors touch.
        if (converged and step) or len(projection) == n or step == _MOST_PASSES - 1:
            break
        if step and rehearsal.rehearsing():
            converged = True
            break
        # Residuals that are far within the tolerance would only make the pass dearer.
        wanted = residuals > (allowed / 8 if step else 1e-15)
        new = wanted.any() and _orthonormal(combination((block, np.eye(width)[:, wanted])), basis)
        if not new:
            break

        if len(projection) >= _MOST_BLOCKS * width:
            kept = axes[:, : _KEPT_BLOCKS * width]
            basis, images = (
                [_keep(combination((side_by_side(blocks), kept)), "restart")]
                for blocks in (basis, images)
            )
            projection = np.diag(values[: kept.shape[1]])
        basis += new

    leading = axes[:, :count]
    vectors = combination((side_by_side(basis), leading))
    highest, lowest = reduce_rows("signs", _extremes, vectors, merge=np.maximum)
    leading = leading * np.where(highest < lowest, -1, 1)
    vectors, products = (combination((side_by_side(each), leading)) for each in (basis, images))
    return RitzPairs(values[:count], vectors, products, residuals[:count], converged)
