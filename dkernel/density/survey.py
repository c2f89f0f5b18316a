"""A keyed sample of the distinct rows, each with the weight of all its copies.

Rows are picked by a hash of their values (a bottom-k sketch). So the survey does not depend on the
order of the rows, and counts given as weights make the same survey as repeated rows do.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dkernel.backend.arrays import row_hashes
from dkernel.density.histogram import blocks_with_weights
from dkernel.density.sample import Sample
from dkernel.engine.passes import fold_rows

#: The most distinct rows in a survey. With one feature, sums cost far less and it is doubled.
SURVEYED = 8192
#: An atom is a value with at least this share of the weight and so many copies, which outweighs
#: the values one rounding step away. Heaps, which come of rounding some values more coarsely than
#: others, are lighter.
_ATOM_SHARE, _ATOM_COPIES = 1 / 32, 16
#: Levels are at most so many distinct rows, with at least so many copies on average.
_MOST_LEVELS, _LEVEL_COPIES = 64, 8
#: Rows drawn to find the values that could be atoms. One is missed with a chance below 1e-5.
_DRAWS, _FEWEST_DRAWN = 1024, 11
_MIX = np.uint64(0xD6E8FEB86659FD93)


def _mixed(words: np.ndarray) -> np.ndarray:
    words = (words ^ (words >> 32)) * _MIX
    return words ^ (words >> 32)


def row_keys(rows: np.ndarray, seed: int) -> np.ndarray:
    """Uniform in uint64, and equal for equal rows of any type."""
    salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    return _mixed(row_hashes(np.add(rows, 0.0, dtype=np.float64)) ^ salt)  # −0 + 0 is 0


class _Sketch(NamedTuple):
    keys: np.ndarray
    rows: np.ndarray
    weights: np.ndarray
    copies: np.ndarray
    #: Whether every weight is a whole number, and so counts as that many copies.
    whole: bool


def _merged(size: int, wanted: np.ndarray, *parts: _Sketch) -> _Sketch:
    """The `size` least keys and any that are `wanted`, each once."""
    keys, rows, weights, copies = (
        np.concatenate(each) for each in list(zip(*parts, strict=True))[:4]
    )
    keys, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    kept = (np.arange(len(keys)) < size) | np.isin(keys, wanted)
    weights, copies = (np.bincount(kinds, each, len(keys))[kept] for each in (weights, copies))
    return _Sketch(
        keys[kept], rows[firsts[kept]], weights, copies, all(part.whole for part in parts)
    )


def _sketch(size: int, wanted: np.ndarray, seed: int, blocks: Iterable) -> _Sketch:
    parts: list[_Sketch] = []
    for rows, weights in blocks_with_weights(blocks):
        weights = np.ones(len(rows)) if weights is None else weights
        keys = row_keys(rows, seed)
        kept = weights > 0
        least = parts[0].keys if parts and len(parts[0].keys) >= size else _distinct(keys[kept])
        if len(least) >= size:
            kept &= (keys <= least[size - 1]) | np.isin(keys, wanted)
        whole = bool((weights == np.rint(weights)).all())
        picked = keys[kept], rows[kept].astype(np.float64), weights[kept]
        parts = [_merged(size, wanted, *parts, _Sketch(*picked, np.ones(len(picked[0])), whole))]
    return parts[0]


def _distinct(values: np.ndarray) -> np.ndarray:
    """`numpy.unique`, always by sorting, which is the faster way for so few."""
    ordered = np.sort(values)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]


def _heavy_keys(sample: Sample, seed: int) -> np.ndarray:
    _, rows = sample.draw(_DRAWS, np.random.default_rng(seed))
    keys, counts = np.unique(row_keys(rows, seed), return_counts=True)
    return keys[counts >= _FEWEST_DRAWN]


def _rounding_step(column: np.ndarray, weights: np.ndarray | None) -> float:
    """The lowest decile of the gaps between values: the step if they are rounded, else tiny.

    With `weights`, the rarest values, up to a tenth, are passed over: they may lie off the lattice.
    """
    values, kinds = np.unique(column, return_inverse=True)
    if len(values) == 1:
        return 0
    if weights is not None:
        totals = np.bincount(kinds, weights)
        ordered = np.sort(totals)
        ordered[-1] = ordered[-2]  # one atom must not make all the others rare
        running = np.cumsum(ordered)
        values = values[totals >= ordered[np.searchsorted(running, running[-1] / 10)]]
    gaps = np.diff(values)
    return float(np.sort(gaps)[len(gaps) // 10])


def _adjacent_weights(rows: np.ndarray, weights: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """For each row, the largest weight of a row that differs by one step in one feature."""
    words = _mixed((rows + 0.0).view(np.uint64) + _mixed(np.arange(rows.shape[1], dtype=np.uint64)))
    words = _mixed(words)
    total = words.sum(axis=1)
    adjacent = np.zeros(len(rows))
    for column, word, step in zip(rows.T, words.T, steps, strict=True):
        others = total - word  # a hash of the other features
        if len(_distinct(others)) == len(rows):
            continue
        order = np.lexsort((column, others))
        beside = (np.diff(others[order]) == 0) & (abs(np.diff(column[order]) - step) < step / 100)
        lower = order[:-1][beside]
        upper = order[1:][beside]
        adjacent[lower] = np.maximum(adjacent[lower], weights[upper])
        adjacent[upper] = np.maximum(adjacent[upper], weights[lower])
    return adjacent


@dataclass(frozen=True, eq=False)
class Survey:
    """Distinct rows in random order, without the atoms."""

    rows: np.ndarray
    keys: np.ndarray
    weights: np.ndarray
    #: The weight of each row's other copies, as far as rounding explains them: at most twice that
    #: of a row one step away. Any more is a heap, or duplication, and shows no fine detail.
    #: A frequent level with no such neighbour keeps all its copies.
    explained: np.ndarray
    #: The independent observations that each row stands for.
    counts: np.ndarray
    steps: np.ndarray
    #: Values such as the zeros of a zero-inflated feature, or the cap of a censored one.
    atoms: np.ndarray
    atom_weights: np.ndarray
    #: The share of the weight outside the atoms that these rows hold.
    share: float
    #: The rows that they and their copies make.
    copies: float

    def only(self, kept: np.ndarray) -> "Survey":
        names = "rows", "keys", "weights", "explained", "counts"
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    @property
    def effective_count(self) -> float:
        """Kish's, of the independent observations."""
        shares = self.weights / self.weights.sum()
        return 1 / float((shares**2 / self.counts).sum())


def _has_levels(copies: np.ndarray) -> bool:
    """Whether a few values come up again and again, as doses or the middles of brackets do.

    One heavy value does not make the others levels, nor does duplicating all of a table's rows.
    """
    few = len(copies) <= min(_MOST_LEVELS, (copies.sum() - copies.max()) / _LEVEL_COPIES)
    return bool(few and copies.max() >= 4 * copies.min())


def _lacks_lattice(weights: np.ndarray, adjacent: np.ndarray) -> bool:
    """Whether, but for the heaviest row, most of the weight has nothing one step away."""
    others = weights < weights.max()
    return bool(weights[others & (adjacent == 0)].sum() > weights[others].sum() / 2)


def take_survey(sample: Sample, seed: int) -> Survey:
    size = SURVEYED * (2 if sample.features == 1 else 1)
    heavy = _heavy_keys(sample, seed) if sample.count >= size else np.empty(0, np.uint64)
    sketch = partial(_sketch, size, heavy, seed)
    merge = partial(_merged, size, heavy)
    work = 20 * sample.features + 100
    keys, rows, weights, copies, whole = fold_rows(
        "survey", sketch, *sample.inputs, merge=merge, work=work, fewest=16 * size
    )
    copies = weights if whole else copies
    steps = np.array([_rounding_step(column, weights) for column in rows.T])
    adjacent = _adjacent_weights(rows, weights, steps)

    shares = weights / sample.mass.total
    # It must do so 16-fold at the least share, and 4-fold from an eighth on.
    excess = 1 / (2 * shares.clip(_ATOM_SHARE, 1 / 8))
    rare = np.quantile(weights, 0.1, method="lower")
    atoms = (shares >= _ATOM_SHARE) & (copies >= _ATOM_COPIES)
    atoms &= weights >= np.where(adjacent > 0, excess * adjacent, 4 * rare)
    levels = _has_levels(copies)
    lone_levels = levels & (adjacent == 0) & (copies >= _LEVEL_COPIES)
    if levels and _lacks_lattice(weights, adjacent):
        steps = np.array([_rounding_step(column, None) for column in rows.T])
        atoms = copies > 1
        # The rarest values keep wide windows, for those that have not been seen.
        atoms[np.lexsort((*rows.T, weights))[:2]] = False
    if np.count_nonzero(~atoms) < 2:
        atoms[:] = False
    order = np.flatnonzero(~atoms[:size])
    share = 1.0
    if len(keys) >= size:
        share = weights[order].sum() / max(
            sample.mass.total - weights[atoms].sum(), weights[order].sum()
        )
    else:  # all the rows, in an order that neither the seed nor the features' units change
        order = np.random.default_rng(0).permutation(order[np.lexsort(rows[order].T[:16])])

    each = weights / copies
    explained = np.minimum(weights - each, np.where(lone_levels, np.inf, 2 * adjacent))
    counts = 1 + explained / each
    everything = Survey(
        rows,
        keys,
        weights,
        explained,
        counts,
        steps,
        rows[atoms],
        weights[atoms],
        share,
        copies[order].sum(),
    )
    return everything.only(order)
