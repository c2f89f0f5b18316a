"""The factor F of an approximation: computed from columns whenever it is needed, or held."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from dkernel.engine.rows import Rows
from dkernel.linalg.eigen import Eigenpairs
from dkernel.lowrank.features import FeatureMap
from dkernel.lowrank.gram import leading_axes
from dkernel.matrices import tall
from dkernel.matrices.matrix import Matrix
from dkernel.matrices.subset import Subset


class Factor(ABC):
    #: What it has a row for each row of, and whose type and laziness it has.
    source: Matrix | Rows

    @abstractmethod
    def rows(self, right: np.ndarray | None = None, dtype: DTypeLike | None = None) -> Rows:
        """F, or F times a small matrix."""

    @abstractmethod
    def project(self, vectors: Rows) -> np.ndarray:
        """Fᵀ V."""

    @abstractmethod
    def recipe(self) -> tuple[Callable[..., np.ndarray], Rows]:
        """A function, and the rows of which it maps any block to that block of F."""

    def leading_axes(self, count: int) -> Eigenpairs | None:
        """Leading eigenpairs of Fᵀ F, if there is a way to them that does not form F."""
        return None


@dataclass(frozen=True, eq=False)
class ColumnFactor(Factor):
    """F = C T, where C has the matrix's columns at the landmarks."""

    source: Matrix
    landmarks: Subset
    features: FeatureMap

    @property
    def _inputs(self) -> Rows:
        return self.source.feature_inputs(self.landmarks)

    def rows(self, right: np.ndarray | None = None, dtype: DTypeLike | None = None) -> Rows:
        features = self.features if right is None else self.features.then(right)
        return features.rows(self._inputs, dtype)

    def project(self, vectors: Rows) -> np.ndarray:
        columns = self.features.similarity_rows(self._inputs)  # Tᵀ (Cᵀ V) costs far less than F.
        return self.features.coefficients.T @ tall.inner(columns, vectors)

    def recipe(self) -> tuple[Callable[..., np.ndarray], Rows]:
        return self.features.function(self.source.dtype), self._inputs

    def leading_axes(self, count: int) -> Eigenpairs | None:
        return leading_axes(self.features, self._inputs, count)


@dataclass(frozen=True, eq=False)
class HeldFactor(Factor):
    """F as a store has it, or as passes over the matrix left it."""

    source: Rows

    def rows(self, right: np.ndarray | None = None, dtype: DTypeLike | None = None) -> Rows:
        if right is not None:
            return tall.combination((self.source, right.astype(dtype or self.source.dtype)))
        return self.source if dtype is None else tall.as_type(self.source, dtype)

    def project(self, vectors: Rows) -> np.ndarray:
        return tall.inner(self.source, vectors)

    def recipe(self) -> tuple[Callable[..., np.ndarray], Rows]:
        return np.asarray, self.source
