"""The kernels: for each, its formula as the tiles take it, and how to get blocks of its matrix."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from dkernel.backend.arrays import unit_rows
from dkernel.backend.cpu import profiles
from dkernel.backend.cpu.geometry import Differences, Geometry
from dkernel.backend.cpu.pairs import Form, Pairs
from dkernel.backend.cpu.sparse import SparsePairs, sparse_unit_rows, squared_lengths
from dkernel.backend.cpu.tile import identity
from dkernel.errors import InputError

#: Promised accuracy in rounding units (1e-5 and 1e-12), less a margin for the profile's own error.
_ALLOWANCE = {4: 150, 8: 8000}

#: Maps a block of rows to its block of the matrix, which it may write into `out=`.
Columns = Callable[..., np.ndarray]


def _rbf(kernel: Kernel, allowance: float) -> Form:
    scale = kernel.gamma * profiles.LOG2_E
    return Form(Differences(2), profiles.decay, scale, allowance=allowance * profiles.LOG2_E)


def _laplacian(kernel: Kernel, allowance: float) -> Form:
    return Form(Differences(1), profiles.decay, kernel.gamma * profiles.LOG2_E)


def _matern(kernel: Kernel, allowance: float) -> Form:
    # At ν = 1/2 the profile has a corner at zero, which would magnify the expansion's error.
    allowance = allowance if kernel.nu > 0.5 else 0
    scale = 4 * kernel.nu * kernel.gamma
    return Form(Differences(2), profiles.Matern(kernel.nu), scale, allowance=allowance)


def _polynomial(kernel: Kernel, allowance: float) -> Form:
    return Form(Geometry(), profiles.Polynomial(kernel.degree), kernel.gamma, kernel.coef0)


def _products(kernel: Kernel, allowance: float) -> Form:
    return Form(Geometry(), identity)


FORMS = {
    "rbf": _rbf,
    "laplacian": _laplacian,
    "matern": _matern,
    "polynomial": _polynomial,
    "linear": _products,
    "cosine": _products,
}


def require_euclidean(name: str) -> None:
    if name == "laplacian":
        raise InputError(
            "The laplacian kernel does not take sparse input. Use another, or make X dense."
        )


@dataclass(frozen=True)
class Kernel:
    """A named kernel with all its parameters settled. Calling it gives a block of its matrix."""

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 1.0
    nu: float = 1.5

    def form(self, dtype: Any) -> Form:
        return FORMS[self.name](self, _ALLOWANCE[np.dtype(dtype).itemsize])

    @property
    def of_distance(self) -> bool:
        """Whether it depends on the distance alone, and so is 1 on the diagonal."""
        return isinstance(self.form(float).geometry, Differences)

    def squared_form(self, dtype: Any) -> Form:
        form = self.form(dtype)
        if form.profile is profiles.decay:
            return replace(form, scale=2 * form.scale, allowance=2 * form.allowance)
        return replace(form, profile=profiles.Squared(form.profile))

    def precision(self, dtype: Any) -> np.dtype:
        """The type to compute in: float64 where squares could leave the range of float32."""
        return np.dtype(dtype if abs(math.log10(self.gamma)) < 20 else np.float64)

    def points(self, rows: Any) -> Any:
        """The rows that the form applies to."""
        if self.name != "cosine":
            return rows
        return unit_rows(rows) if isinstance(rows, np.ndarray) else sparse_unit_rows(rows)

    def work(self, features: int) -> float:
        return features + 16

    def against(self, queries: Any, dtype: Any) -> Columns:
        """The columns of some queries, ready for any number of blocks of rows."""
        queries, precision = self.points(queries), self.precision(dtype)
        dense = cache(lambda: Pairs(self.form(precision), queries, precision))
        sparse = cache(lambda: SparsePairs(queries))

        def columns(rows: Any, out: np.ndarray | None = None) -> np.ndarray:
            rows = self.points(rows)
            if not (isinstance(rows, np.ndarray) and isinstance(queries, np.ndarray)):
                block = self._of_sparse(sparse(), rows)
            elif precision != dtype:
                block = dense().entries(rows)
            else:
                return self._finite(dense().entries(rows, out))
            with np.errstate(over="ignore"):
                return self._finite(filled(out, block.astype(dtype, copy=False)))

        return columns

    def _of_sparse(self, pairs: SparsePairs, rows: Any) -> np.ndarray:
        if not self.of_distance:
            return self._profile(pairs.products(rows))
        require_euclidean(self.name)
        values = pairs.squared_distances(rows)
        with np.errstate(over="ignore"):
            return self._profile(np.multiply(values, self.form(float).scale, values))

    def _profile(self, values: np.ndarray) -> np.ndarray:
        form = self.form(float)
        with np.errstate(over="ignore"):
            return form.profile(values, lambda name: getattr(form, name))

    def __call__(self, rows: Any, queries: Any, dtype: Any = np.float64) -> np.ndarray:
        return self.against(queries, dtype)(rows)

    def diagonal(self, rows: Any) -> np.ndarray:
        if self.of_distance:
            return np.ones(rows.shape[0])
        rows = self.points(rows)
        if isinstance(rows, np.ndarray):
            return self._finite(self._profile(np.einsum("ij,ij->i", rows, rows, dtype=np.float64)))
        return self._finite(self._profile(squared_lengths(rows)))

    def _finite(self, values: np.ndarray) -> np.ndarray:
        if self.name in ("linear", "polynomial") and not np.isfinite(values).all():
            raise InputError(
                f"The {self.name} kernel overflows {values.dtype} on these points. Scale the "
                "features down."
            )
        return values


@dataclass(frozen=True)
class UserKernel:
    """The user's function of two blocks of rows, with the interface of a `Kernel`."""

    function: Callable

    def work(self, features: int) -> float:
        return 4 * features + 200

    def against(self, queries: Any, dtype: Any) -> Columns:
        return lambda rows, out=None: filled(out, self(rows, queries, dtype))

    def __call__(self, rows: Any, queries: Any, dtype: Any = np.float64) -> np.ndarray:
        block = self.function(rows.astype(dtype), queries.astype(dtype))
        block = np.asarray(block.toarray() if hasattr(block, "toarray") else block)
        if block.dtype.kind == "c":
            raise InputError("The kernel function gave complex values. It must give real ones.")
        block = np.require(block, dtype, ["C", "W", "O"])  # callers write into it
        if block.shape != (shape := (rows.shape[0], queries.shape[0])):
            raise InputError(
                f"The kernel function gave shape {block.shape} for blocks of {shape[0]} and "
                f"{shape[1]} rows. It must map two blocks of rows to their block of the matrix."
            )
        if not np.isfinite(block).all():
            raise InputError(
                "The kernel function gave NaN or infinity. It must give finite values."
            )
        return block

    def diagonal(self, rows: Any) -> np.ndarray:
        blocks = (rows[start : start + 64] for start in range(0, rows.shape[0], 64))
        return np.concatenate([self(block, block).diagonal() for block in blocks])


AnyKernel = Kernel | UserKernel


def filled(out: np.ndarray | None, block: np.ndarray) -> np.ndarray:
    if out is None:
        return block
    out[...] = block
    return out


def to_json(kernel: AnyKernel) -> dict[str, Any] | None:
    return vars(kernel) if isinstance(kernel, Kernel) else None
