"""From features as they come to coordinates whose unit is a length scale.

1. u = asinh((x − median) / spread), which leaves the bulk nearly as it is and draws outliers in.
2. v = a rising, piecewise linear function of u, with a slope for each quarter of the rows.
3. z = v M, where M mixes the features.

The slopes and M are learnt. Wide data has one slope for each feature, and no M.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.backend.entries import Block
from dkernel.engine.rows import Rows, like, map_rows

#: With more features, a piece and a row of M for each would be too many parameters for a batch.
MOST_MIXED = 64
_PIECES = 4
#: The spread, in distances from the first decile to the ninth: two deviations of normal values.
_SPREAD = 0.8


@dataclass(frozen=True, eq=False)
class InputMap:
    centres: np.ndarray
    spreads: np.ndarray
    #: Where the pieces of u begin and end: (pieces + 1) × features.
    knots: np.ndarray
    #: Pieces × features. A feature that is constant has zeros.
    slopes: np.ndarray
    mixing: np.ndarray | None = None

    @classmethod
    def standardising(cls, sample: np.ndarray) -> tuple[InputMap, np.ndarray]:
        """The map that gives each feature of a sample the variance 1, and the sample's u."""
        columns = np.sort(sample.T, axis=1)
        count = len(sample)

        def quantile(share: float) -> np.ndarray:
            return columns[:, round(share * (count - 1))].astype(np.float64)

        centres = quantile(0.5)
        spreads = _SPREAD * quantile(0.9) - _SPREAD * quantile(0.1)
        for feature in np.flatnonzero(spreads == 0):  # mostly one value: the others set the scale
            gaps = np.abs(columns[feature] - centres[feature])
            spreads[feature] = np.median(gaps[gaps > 0]) if gaps.any() else 1
        pieces = _PIECES if len(columns) <= MOST_MIXED else 1
        inner = [_squash(quantile(at / pieces), centres, spreads) for at in range(1, pieces)]
        knots = np.vstack([np.full(len(columns), -np.inf), *inner, np.full(len(columns), np.inf)])
        squashed = _squash(sample, centres, spreads)
        deviations = squashed.std(axis=0)
        slopes = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
        return cls(centres, spreads, knots, np.tile(slopes, (pieces, 1))), squashed

    def pieces(self, squashed: np.ndarray) -> np.ndarray:
        """Each piece's part of v: pieces × rows × features."""
        return self.slopes[:, None] * squashed.clip(self.knots[:-1, None], self.knots[1:, None])

    def of_squashed(self, squashed: np.ndarray) -> np.ndarray:
        """z, from u."""
        stretched = self.pieces(squashed).sum(axis=0)
        return stretched if self.mixing is None else stretched @ self.mixing

    def _of_block(self, dtype: np.dtype, block: Block) -> np.ndarray:
        dense = block if isinstance(block, np.ndarray) else block.toarray()
        return self.of_squashed(_squash(dense, self.centres, self.spreads)).astype(dtype)

    def rows(self, points: Rows, dtype: np.dtype) -> Rows:
        """z, for dense or sparse points."""
        width = len(self.centres)
        function = partial(self._of_block, dtype)
        scratch = 4 * self.slopes.size
        mapped = map_rows(
            function, points, like=like(dtype, width), work=200 * width, scratch=scratch
        )
        return mapped.replace(checked=True)

    def length_scales(self, squashed: np.ndarray) -> np.ndarray:
        """How far each feature must go, in its own unit, to move z by 1.

        It is the ratio of their interquartile ranges or, where those are zero, of their mean
        deviations from the median.
        """
        stretched = self.pieces(squashed).sum(axis=0)
        if self.mixing is not None:
            stretched *= np.linalg.norm(self.mixing, axis=1)
        own, moved = (_extent(each) for each in (np.sinh(squashed), stretched))
        never = np.full(len(own), np.inf)
        return np.divide(own * self.spreads, moved, out=never, where=moved > 0)


@np.errstate(over="ignore")
def _squash(points: np.ndarray, centres: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    return np.arcsinh(((points - centres) / spreads).clip(-1e30, 1e30))


def _extent(values: np.ndarray) -> np.ndarray:
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75], axis=0, method="nearest")
    return np.where(high > low, high - low, np.abs(values - middle).mean(axis=0))
