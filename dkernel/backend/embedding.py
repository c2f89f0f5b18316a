"""What the back end needs to know of a metric.

Rows are ranked by an exact *key*, which grows with their distance. They are filtered in a *space*
where a p-norm bounds the key from below: ‖x − y‖ᵖ ≤ gain × key ** exponent + base.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dkernel.backend.cpu.exact import LEAST_SUM, Key
from dkernel.backend.sharing import Share, serially

__all__ = ["LEAST_SUM", "Embedded", "Embedding", "Key"]


class Embedded(NamedTuple):
    """Points as an index takes them."""

    #: What exact keys are computed from.
    exact: np.ndarray
    #: What is filtered.
    space: np.ndarray
    #: The terms of the bound, for all the queries or for each.
    gain: float | np.ndarray = 1.0
    base: float = 0.0
    #: Whether the bound is an equality, so that filtered values bound the keys from above too.
    tight: bool = True
    #: A length of these rows by which queries must be scaled.
    unit: float = 1.0


@dataclass(frozen=True)
class Embedding:
    """A p-norm of the differences. Subclasses move the points first."""

    key: Key
    p: float = 2

    @property
    def power(self) -> float:
        """The space's p: one that vectors compute cheaply, and whose norm is no larger."""
        return max(1, math.ceil(4 * self.p) / 4) if self.p <= 6 else np.inf

    @property
    def exponent(self) -> float:
        rooted = self.key in (Key.MINKOWSKI, Key.EUCLIDEAN, Key.HAVERSINE)
        return self.power if rooted and self.power < np.inf else 1.0

    def noise(self, features: int) -> float:
        """How far rounding on the way to the space can move a value there, beyond a tiny share."""
        return 0.0

    def embed_rows(self, rows: np.ndarray, share: Share = serially) -> Embedded:
        return Embedded(rows, rows, tight=self.power == self.p)

    def embed_queries(self, queries: np.ndarray, unit: float) -> Embedded:
        return self.embed_rows(queries)
