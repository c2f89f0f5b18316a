"""Some rows of a symmetric matrix, which are also columns of it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dkernel.backend.entries import Block
from dkernel.engine.readers import join


@dataclass(frozen=True)
class Subset:
    indices: np.ndarray
    #: Their points, if the matrix is computed.
    points: Block | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, which: slice | np.ndarray) -> Subset:
        return Subset(self.indices[which], None if self.points is None else self.points[which])

    def __add__(self, other: Subset) -> Subset:
        if not len(self):
            return other
        points = None if self.points is None else join([self.points, other.points])
        return Subset(np.concatenate([self.indices, other.indices]), points)
