"""The cells of a histogram, each named by a key, so that only occupied ones need be stored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dkernel.backend.arrays import require_width
from dkernel.density.binning import cell_keys
from dkernel.engine import limits
from dkernel.errors import InputError

#: Up to this many cells, a table with an entry for each is faster than sorted keys.
TABLE_CELLS = 1 << 20

#: Each feature's low end, and each one's high end.
Extent = tuple[np.ndarray, np.ndarray]
#: As users give them: a pair (low, high) or None for each feature, or one feature's pair.
Ranges = Sequence | np.ndarray


def checked_range(value: Ranges | None, features: int) -> Extent:
    """The ends of the user's range, with NaN for a feature whose pair is None."""
    value = [None] * features if value is None else value
    try:
        pairs = [value] if features == 1 and np.ndim(value[0]) == 0 and len(value) == 2 else value
        given = np.array([pair for pair in pairs if pair is not None], float).reshape(-1, 2)
        ends = np.array([(np.nan, np.nan) if pair is None else pair for pair in pairs], float)
    except (TypeError, ValueError, IndexError):
        ends = given = np.empty((0, 2))
    sound = np.isfinite(given).all() and (given[:, 0] < given[:, 1]).all()
    if ends.shape != (features, 2) or not sound:
        raise InputError(
            f"range must be {features} finite pair(s) (low, high) with low < high, one for each "
            f"feature, not {value!r}."
        )
    return ends[:, 0], ends[:, 1]


def completed(given: Extent, default: Extent) -> Extent:
    low, high = (np.where(np.isnan(a), b, a) for a, b in zip(given, default, strict=True))
    return low, high


def most_bins(extent: Extent) -> np.ndarray:
    """The most intervals of each feature whose edges float64 can tell apart."""
    low, high = extent
    return np.maximum(1, (high - low) // (4 * np.spacing(np.maximum(abs(low), abs(high)))))


@dataclass(frozen=True, eq=False)
class Cells:
    #: Features × edges, padded on the right.
    edges: np.ndarray
    bins: np.ndarray
    #: As `cell_keys` takes them.
    strides: np.ndarray

    @classmethod
    def over(cls, extent: Extent, bins: Sequence[int]) -> "Cells":
        limits.require_memory(8 * len(bins) * max(bins), "The edges", "Ask for fewer bins.")
        margin = np.where(
            extent[0] < extent[1], 0, np.maximum(0.5, 2**20 * np.spacing(abs(extent[0])))
        )
        low, high = extent[0] - margin, extent[1] + margin
        with np.errstate(over="ignore", invalid="ignore"):
            fits = (np.array(bins) <= most_bins((low, high))) & (high - low < np.inf)
        if not fits.all():
            at = int(np.argmin(fits))
            raise InputError(
                f"float64 cannot cut the range of feature {at}, {low[at]} to {high[at]}, into "
                f"{bins[at]} bins. Ask for fewer, or centre and scale that feature."
            )
        edges = np.zeros((len(bins), max(bins) + 1))
        # A key is a number in mixed radix, continued in a further word when one is full.
        strides = []
        word = 0
        stride = 1
        for at, count in enumerate(bins):
            edges[at, : count + 1] = np.linspace(low[at], high[at], count + 1)
            if stride * count >= 2**63:
                word += 1
                stride = 1
            strides.append((word, stride))
            stride *= count
        return cls(edges, np.array(bins, np.int64), np.array(strides, np.int64))

    @property
    def size(self) -> int:
        return math.prod(self.bins.tolist())

    def edge_lists(self) -> list[np.ndarray]:
        return [
            edges[: count + 1].copy() for edges, count in zip(self.edges, self.bins, strict=True)
        ]

    def keys(self, rows: np.ndarray) -> np.ndarray:
        """Integers or, if the cells are too many for that, strings of bytes."""
        require_width(rows.shape, len(self.bins))
        words = cell_keys(rows, self.edges, self.bins, self.strides)
        return words[0] if len(words) == 1 else words.T.copy().view(f"S{8 * len(words)}")[:, 0]

    def inside(self, keys: np.ndarray) -> np.ndarray:
        return self._words(keys)[:, 0] >= 0

    def _words(self, keys: np.ndarray) -> np.ndarray:
        return keys.view(np.int64).reshape(len(keys), keys.itemsize // 8)

    def log_volumes(self, keys: np.ndarray) -> np.ndarray:
        words = self._words(keys)
        logs = np.zeros(len(keys))
        for edges, (word, stride) in zip(self.edge_lists(), self.strides, strict=True):
            logs += np.log(np.diff(edges))[words[:, word] // stride % (len(edges) - 1)]
        return logs


@dataclass(frozen=True, eq=False)
class Directory:
    """Sorted keys, out of `size` possible ones."""

    keys: np.ndarray
    size: float = math.inf

    @cached_property
    def _table(self) -> np.ndarray:
        table = np.full(int(self.size) + 1, -1, np.int32)
        table[self.keys] = np.arange(len(self.keys))
        return table

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's position, or -1."""
        if self.size <= min(TABLE_CELLS, 64 * len(keys)):
            return self._table.take(np.maximum(keys, -1)).astype(np.int64)
        if not len(self.keys):
            return np.full(len(keys), -1)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == keys, places, -1)

    def __reduce__(self) -> tuple[type, tuple]:
        return Directory, (self.keys, self.size)
