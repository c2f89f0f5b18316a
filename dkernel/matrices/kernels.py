"""The kernels. A new one subclasses `DistanceKernel` or `ProductKernel`, and joins `KERNELS`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from dkernel.backend import entries
from dkernel.backend.entries import LOG2_E, Block, Form, Values, exp2_neg
from dkernel.engine.rows import Rows
from dkernel.errors import InputError
from dkernel.matrices.median_heuristic import median_gamma
from dkernel.parameters import integer, number, one_of

#: Promised accuracy in rounding units (1e-5 and 1e-12), less a margin for the profile's own error.
_ALLOWANCE = {4: 150, 8: 8000}
#: A saved kernel has all of these, whichever it uses.
_SAVED_DEFAULTS = {"gamma": 1.0, "degree": 3, "coef0": 1.0, "nu": 1.5}

#: A user's kernel: maps two blocks of rows to their block of the matrix.
KernelFunction: TypeAlias = Callable[..., Any]


class Columns(Protocol):
    """Maps a block of rows to its block of the matrix, which it writes into `out` if given."""

    def __call__(self, rows: Block, out: np.ndarray | None = None) -> np.ndarray: ...


class Kernel(ABC):
    """A kernel with all its parameters. Calling it gives a block of its matrix."""

    #: Empty for a user's function.
    name: ClassVar[str] = ""
    #: Whether k(x, y) = k(y, x) by construction.
    symmetric: ClassVar[bool] = False
    #: Whether its matrices are positive semidefinite by construction.
    semidefinite = False
    #: Whether it depends on the distance alone, and so is 1 on the diagonal.
    of_distance: ClassVar[bool] = False
    gamma: float | None = None

    @abstractmethod
    def against(self, queries: Block, dtype: DTypeLike) -> Columns:
        """The columns of some queries, ready for any number of blocks of rows."""

    @abstractmethod
    def diagonal(self, rows: Block) -> np.ndarray:
        """k(x, x) for each row, in float64."""

    @abstractmethod
    def work(self, features: int) -> float:
        """The multiply-adds that an entry costs."""

    def __call__(self, rows: Block, queries: Block, dtype: DTypeLike = np.float64) -> np.ndarray:
        return self.against(queries, dtype)(rows)

    def transposed(self) -> Kernel:
        """(x, y) ↦ k(y, x)."""
        return self if self.symmetric else FunctionKernel(partial(_transposed, self))

    def to_json(self) -> dict[str, Any] | None:
        """What `kernel_from_json` takes, or None if it cannot be saved."""
        return None


def _transposed(kernel: Kernel, rows: Block, queries: Block) -> np.ndarray:
    return kernel(queries, rows, rows.dtype).T


@dataclass(frozen=True)
class _Profile:
    """A kernel's profile or its square, as a value: kernels that differ in γ alone share code."""

    kernel: NamedKernel
    squared: bool = False

    def __call__(self, values: Values) -> Values:
        values = self.kernel.profile(values)
        return values**2 if self.squared else values


@dataclass(frozen=True)
class NamedKernel(Kernel):
    """profile(scale × Σ|x − y|ᵖ) or profile(scale × x·y). Its fields are its parameters."""

    symmetric = True
    semidefinite = True
    #: The power p, or None for inner products.
    power: ClassVar[float | None]
    #: Whether no entry exceeds 1.
    bounded: ClassVar[bool]

    @abstractmethod
    def profile(self, values: Values) -> Values:
        """The entries, from the scaled distances or products. It must not read `gamma`."""

    @property
    def scale(self) -> float:
        return self.gamma or 1.0

    @property
    def sensitivity(self) -> float:
        """A bound on the profile's slope, if |x|² + |y|² − 2x·y may stand for the distance."""
        return math.inf

    @classmethod
    def parameters(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Its own parameters other than γ, out of all that the user gave."""
        return {}

    @classmethod
    def default_gamma(cls, points: Rows) -> float:
        """What gamma="median" stands for."""
        return 1 / points.shape[1]

    @classmethod
    def require_sparse_support(cls) -> None:
        if cls.power not in (None, 2):
            raise InputError(
                f"The {cls.name} kernel does not take sparse input. Use another, or make X dense."
            )

    def points(self, rows: Block) -> Block:
        """The rows that the formula applies to."""
        return rows

    def work(self, features: int) -> float:
        return features + 16

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **_SAVED_DEFAULTS, **vars(self)}

    def _form(self, dtype: np.dtype, squared: bool = False) -> Form:
        without_gamma = self if self.gamma is None else type(self)(**vars(self) | {"gamma": 1.0})
        allowance = _ALLOWANCE[dtype.itemsize] / self.sensitivity
        return Form(self.power, _Profile(without_gamma, squared), self.scale, allowance)

    def _precision(self, dtype: DTypeLike) -> np.dtype:
        """The type to compute in: float64 where squares could leave the range of float32."""
        return np.dtype(dtype if abs(math.log10(self.gamma or 1)) < 20 else np.float64)

    def prepared(self, queries: Block, dtype: DTypeLike) -> entries.PreparedQueries:
        """Queries, ready to meet the `points` of any blocks of rows."""
        precision = self._precision(dtype)
        return entries.PreparedQueries(self._form(precision), self.points(queries), precision)

    def against(self, queries: Block, dtype: DTypeLike) -> Columns:
        precision = self._precision(dtype)
        prepared = self.prepared(queries, dtype)

        def columns(rows: Block, out: np.ndarray | None = None) -> np.ndarray:
            if not (isinstance(rows, np.ndarray) and isinstance(queries, np.ndarray)):
                self.require_sparse_support()
            if out is None and precision != dtype:
                out = np.empty((rows.shape[0], queries.shape[0]), dtype)
            return self._finite(prepared.entries(self.points(rows), out))

        return columns

    def _finite(self, values: np.ndarray) -> np.ndarray:
        if not self.bounded and not np.isfinite(values).all():
            raise InputError(
                f"The {self.name} kernel overflows {values.dtype} on these points. Scale the "
                "features down."
            )
        return values

    def _squared_form(self, dtype: np.dtype) -> Form:
        return self._form(dtype, squared=True)

    def _squared_precision(self, dtype: DTypeLike) -> np.dtype:
        """The square of an unbounded entry soon leaves the range of float32."""
        return self._precision(dtype if self.bounded else np.float64)

    def squares_against(self, queries: np.ndarray, dtype: DTypeLike) -> entries.PreparedQueries:
        """Dense queries, ready to sum k(x, query)² over the `points` of any blocks of rows."""
        dtype = self._squared_precision(dtype)
        return entries.PreparedQueries(self._squared_form(dtype), self.points(queries), dtype)


@dataclass(frozen=True)
class DistanceKernel(NamedKernel):
    """A kernel that is 1 at no distance, and falls with Σ|x − y|ᵖ."""

    of_distance = True
    bounded = True
    power: ClassVar[float] = 2
    gamma: float = 1.0

    @classmethod
    def default_gamma(cls, points: Rows) -> float:
        return median_gamma(points, cls.power)

    def diagonal(self, rows: Block) -> np.ndarray:
        return np.ones(rows.shape[0])

    def of_distances(self, powered: np.ndarray) -> np.ndarray:
        """The entries for some values of Σ|x − y|ᵖ, which it overwrites."""
        return self._form(powered.dtype).apply(powered)

    def within(self, groups: np.ndarray) -> np.ndarray:
        """For each of many small groups of near points, the float64 entries among them."""
        return self.of_distances(entries.distances_within(groups, self.power))


@dataclass(frozen=True)
class ProductKernel(NamedKernel):
    """A polynomial of the inner product."""

    power = None
    bounded = False

    @property
    def order(self) -> int:
        """The polynomial's degree."""
        return 1

    def diagonal(self, rows: Block) -> np.ndarray:
        form = self._form(np.dtype(np.float64))
        return self._finite(form.apply(entries.squared_lengths(self.points(rows))))


@dataclass(frozen=True)
class _Exponential(DistanceKernel):
    """exp(−γ Σ|x − y|ᵖ), as a power of two."""

    @property
    def scale(self) -> float:
        return self.gamma * LOG2_E

    def profile(self, values: Values) -> Values:
        return exp2_neg(values)

    def _squared_form(self, dtype: np.dtype) -> Form:
        form = self._form(dtype)
        return replace(form, scale=2 * form.scale, allowance=2 * form.allowance)


@dataclass(frozen=True)
class RBF(_Exponential):
    """exp(−γ |x − y|²)."""

    name = "rbf"

    @property
    def sensitivity(self) -> float:
        return 1 / LOG2_E


@dataclass(frozen=True)
class Laplacian(_Exponential):
    """exp(−γ Σ|x − y|)."""

    name = "laplacian"
    power = 1


@dataclass(frozen=True)
class Matern(DistanceKernel):
    """exp(−r) times 1, 1 + r or 1 + r + r²/3, for ν = 1/2, 3/2 or 5/2. r² = 4νγ |x − y|²."""

    name = "matern"
    nu: float = 1.5

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"nu": float(one_of("nu", given["nu"], (0.5, 1.5, 2.5)))}

    @property
    def scale(self) -> float:
        return 4 * self.nu * self.gamma

    @property
    def sensitivity(self) -> float:
        return 1.0 if self.nu > 0.5 else math.inf  # exp(−r) has a corner at zero

    def profile(self, values: Values) -> Values:
        r = np.sqrt(np.minimum(np.maximum(values, 0), 1e6))  # or 0 × infinity could arise
        decay = exp2_neg(r * LOG2_E)
        if self.nu == 0.5:
            return decay
        return decay * (r + 1 if self.nu == 1.5 else (r * (1 / 3) + 1) * r + 1)


@dataclass(frozen=True)
class Polynomial(ProductKernel):
    """(γ x·y + coef0) ** degree."""

    name = "polynomial"
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 1.0

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        degree = integer("degree", given["degree"])
        return {"degree": degree, "coef0": number("coef0", given["coef0"], None)}

    @property
    def order(self) -> int:
        return self.degree

    @property
    def semidefinite(self) -> bool:  # type: ignore[override]
        return self.coef0 >= 0

    def profile(self, values: Values) -> Values:
        return (values + self.coef0) ** self.degree


@dataclass(frozen=True)
class Linear(ProductKernel):
    """x·y."""

    name = "linear"

    def profile(self, values: Values) -> Values:
        return values


@dataclass(frozen=True)
class Cosine(Linear):
    """The linear kernel of the rows at length 1."""

    name = "cosine"
    bounded = True

    def points(self, rows: Block) -> Block:
        return entries.unit_rows(rows)


KERNELS: dict[str, type[NamedKernel]] = {
    kind.name: kind for kind in (RBF, Laplacian, Matern, Polynomial, Linear, Cosine)
}
#: scikit-learn's names.
_ALIASES = {"poly": Polynomial.name}


@dataclass(frozen=True)
class FunctionKernel(Kernel):
    """The user's function of two blocks of rows."""

    function: KernelFunction

    def work(self, features: int) -> float:
        return 4 * features + 200

    def against(self, queries: Block, dtype: DTypeLike) -> Columns:
        def columns(rows: Block, out: np.ndarray | None = None) -> np.ndarray:
            if out is None:
                return self(rows, queries, dtype)
            out[...] = self(rows, queries, dtype)
            return out

        return columns

    def __call__(self, rows: Block, queries: Block, dtype: DTypeLike = np.float64) -> np.ndarray:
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

    def diagonal(self, rows: Block) -> np.ndarray:
        blocks = (rows[start : start + 64] for start in range(0, rows.shape[0], 64))
        return np.concatenate([self(block, block).diagonal() for block in blocks])


def kernel_class(name: object) -> type[NamedKernel]:
    """The kernel that the user named."""
    return KERNELS[one_of("kernel", _ALIASES.get(str(name), name), KERNELS, "a function")]


def resolve_kernel(
    points: Rows,
    kernel: str | KernelFunction = "rbf",
    gamma: float | str | None = "median",
    degree: int = 3,
    coef0: float = 1.0,
    nu: float = 1.5,
) -> Kernel:
    """The kernel for the user's parameters. The points are read only to find a median."""
    if isinstance(kernel, Kernel):
        return kernel
    if callable(kernel):
        return FunctionKernel(kernel)
    kind = kernel_class(kernel)
    if points.sparse:
        kind.require_sparse_support()
    parameters = kind.checked({"degree": degree, "coef0": coef0, "nu": nu})
    if "gamma" in kind.parameters():
        parameters["gamma"] = _resolve_gamma(kind, gamma, points)
    return kind(**parameters)


def _resolve_gamma(kind: type[NamedKernel], gamma: float | str | None, points: Rows) -> float:
    if gamma is None:  # scikit-learn's default
        return 1 / points.shape[1]
    if isinstance(gamma, str) and gamma == "median":
        return kind.default_gamma(points)
    gamma = number("gamma", gamma, alternative='"median"')
    if not 1e-300 <= gamma <= 1e300:
        raise InputError(
            f"gamma={gamma:g} suits distances beyond float64's range. Scale the features."
        )
    return gamma


def kernel_from_json(saved: Mapping[str, Any]) -> NamedKernel:
    """Raises KeyError if the name is unknown, or a parameter is missing."""
    kind = KERNELS[saved["name"]]
    return kind(**{name: saved[name] for name in kind.parameters()})


def saved_gamma(saved: Mapping[str, Any]) -> float | None:
    """The γ in a store's record of its kernel, unless that kernel has none."""
    kind = KERNELS.get(saved.get("name", ""))
    return None if kind and "gamma" not in kind.parameters() else saved.get("gamma")
