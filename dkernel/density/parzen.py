"""Parzen's estimate: the mean, over the samples, of a window centred on each."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dkernel.backend.cpu.windows import Omit
from dkernel.density.attempts import Summation
from dkernel.density.blocks import INDEXED_QUERIES, INDEXED_ROWS, Block, Plan
from dkernel.density.covariances import as_triangle, lower_factor
from dkernel.density.frames import Whitening, unit_near
from dkernel.density.sample import Mass, Sample
from dkernel.density.windows import Window
from dkernel.engine import blocks, limits
from dkernel.engine.blocks import References
from dkernel.engine.cache import Cache
from dkernel.engine.pairs import Reduction, all_pairs
from dkernel.engine.passes import fold_rows, take
from dkernel.engine.rows import Positions, Rows, like


@dataclass(frozen=True)
class _LogDensities(Reduction):
    """Queries are [points] or, to leave rows out, [points, positions, weights if any].

    A state is the logs of windows × queries sums, over the weight of the rows that count.
    """

    log_peaks: tuple[float, ...]
    mass: Mass
    omit: Omit
    shape: tuple[int, ...]
    #: A query's neighbours in its strip decide what it skips, so strips are cut by shape alone.
    strip_rows: int

    def start(self, strip: blocks.Block) -> np.ndarray | None:
        return None

    def update(self, state: np.ndarray | None, strip: blocks.Block, block: Block) -> np.ndarray:
        points, *own = strip.arrays
        others = self.mass.without(own[1] if own[1:] else 1) if own else self.mass.total
        logs = block.log_sums(points, own[0] if self.omit is Omit.ITSELF else None) - np.log(others)
        return logs if state is None else self.merge(state, logs)

    def merge(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.logaddexp(first, second)

    def finish(self, state: np.ndarray) -> tuple[np.ndarray, ...]:
        return ((state.T + self.log_peaks).reshape(-1, *self.shape),)


def _weigh_strips(blocks: Iterable[list[np.ndarray]]) -> list[tuple[int, int, float]]:
    return [(places[0], places[-1] + 1, weights.sum()) for weights, places in blocks]


class Parzen:
    """Windows of covariance shape `covariance`. With a list of bandwidths, a column for each."""

    def __init__(
        self,
        sample: Sample,
        window: Window,
        covariance: np.ndarray,
        bandwidth: Any,
        rtol: float = 0,
    ) -> None:
        self.sample, self.window, self.bandwidth, self.rtol = sample, window, bandwidth, rtol
        self.covariance, self.lower = covariance, lower_factor(covariance)
        self.bandwidths = np.ravel(bandwidth).tolist()
        self.log_peaks = tuple(map(self._log_peak, self.bandwidths))
        self._cache = Cache()

    def _log_peak(self, bandwidth: float) -> float:
        pivots = self.lower[0] if len(self.lower) == 1 else self.lower.diagonal()
        return -self.window.log_volume(len(pivots), bandwidth) - float(np.log(pivots).sum())

    def _references(self, omit: Omit, single: bool, queries: int) -> References:
        sample, bandwidths = self.sample, self.bandwidths
        many = queries * len(bandwidths) >= INDEXED_QUERIES
        key = omit, single, many or not sample.points.lazy, many and len(bandwidths) == 1

        def prepare() -> References:
            unit = unit_near(bandwidths[0])
            tasks = (
                Summation(
                    self.window, self.window.radius(each) / unit, peak, omit, self.rtol, single
                )
                for each, peak in zip(bandwidths, self.log_peaks, strict=True)
            )
            plan = Plan(Whitening(self.lower * unit), tuple(tasks), *key[2:])
            work = sample.features * (len(self.lower) + 40) + 400 * key[2]
            keep = sample.count >= INDEXED_ROWS  # or keeping costs more
            return References(sample.inputs, partial(Block, plan), work=work, keep=keep)

        return self._cache.get("references", prepare, key)

    def log_densities(self, queries: Sequence[Rows], omit: Omit = Omit.NONE) -> Rows:
        """See `_LogDensities` for the queries."""
        sample, count, shape = self.sample, len(queries[0]), np.shape(self.bandwidth)
        single = sample.points.dtype == queries[0].dtype == np.float32
        references = self._references(omit, single, count)
        peaks, block_count = self.log_peaks, -(-sample.count // references.block)
        # With few features, most rows are skipped or summarised.
        met = sample.count if sample.features > 3 else 16 * math.sqrt(sample.count * block_count)
        work = min(met, sample.count) * (sample.features + 16) * len(peaks)
        state = 64 * (sample.features + 2) + 24 * len(peaks)
        # With few features, a long strip has closer queries in a panel, which skip more.
        job = _LogDensities(peaks, sample.mass, omit, shape, 8192 if sample.features <= 3 else 192)
        return all_pairs("density", job, queries, references, [like(float, *shape)], work, state)[0]

    def score(self, queries: Rows | None) -> Rows:
        """Log densities; without queries, each row's with that row left out."""
        if queries is not None:
            return self.log_densities([queries])
        self.sample.require_others()
        points, *weights = self.sample.inputs
        return self.log_densities([points, Positions(len(points)), *weights], Omit.ITSELF)

    def draw(self, count: int, seed: int) -> np.ndarray:
        rng, sample = np.random.default_rng(seed), self.sample
        limits.require_memory(32 * count * sample.features, f"{count:,} samples", "Draw fewer.")
        if sample.weights is None:
            positions = rng.integers(sample.count, size=count)
        else:
            positions = self._weighted_positions(rng, count)
        offsets = self.window.draw(rng, count, sample.features) @ as_triangle(self.lower).T
        return take(sample.inputs[0], positions) + offsets * self.bandwidth

    def _weighted_positions(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """First a strip of rows and then a row in it, so that weights need not fit in memory."""
        weights = self.sample.inputs[1]
        strips = fold_rows("weigh-strips", _weigh_strips, weights, Positions(len(weights)))
        masses = np.array([mass for _, _, mass in strips])
        positions = []
        for (start, stop, _), share in zip(
            strips, rng.multinomial(count, masses / masses.sum()), strict=True
        ):
            if share:
                chances = take(weights, rows := np.arange(start, stop))
                positions.append(rng.choice(rows, share, p=chances / chances.sum()))
        return rng.permutation(np.concatenate(positions))
