"""How far predictions of a quantity lie from the truth, tallied a block at a time."""

import math

import numpy as np

from dkernel.engine.passes import sample_positions

#: The most rows in a plot.
_DRAWN = 5000


class Residuals:
    """Of `count` rows, which come in order."""

    def __init__(self, count: int) -> None:
        self._drawn = sample_positions(count, _DRAWN)
        self._pairs: list[np.ndarray] = []
        self._count = 0
        self._origin = 0.0
        #: Σ (y − origin), Σ (y − origin)² and Σ error². About the origin, less cancels.
        self._sums = np.zeros(3)

    def add(self, truth: np.ndarray, predictions: np.ndarray) -> None:
        if not self._count:
            self._origin = float(np.median(truth))
        shifted = truth - self._origin
        self._sums += shifted.sum(), shifted @ shifted, np.sum((truth - predictions) ** 2)
        places = self._drawn - self._count
        places = places[(places >= 0) & (places < len(truth))]
        self._pairs.append(np.array([truth[places], predictions[places]]))
        self._count += len(truth)

    @property
    def rmse(self) -> float:
        return math.sqrt(self._sums[2] / self._count)

    @property
    def r2(self) -> float:
        """NaN if the truth is constant."""
        first, second, errors = self._sums
        scatter = second - first**2 / self._count
        return 1 - errors / scatter if scatter > 0 else math.nan

    def sample(self) -> np.ndarray:
        """The truth and the predictions of some rows."""
        return np.hstack(self._pairs)
