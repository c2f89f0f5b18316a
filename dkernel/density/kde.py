"""The kernel density estimate (KDE), or Parzen's: the mean of a window centred on each sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dkernel.backend.windows import Omit, WindowBlock, plan_windows
from dkernel.density.covariances import whitening_of
from dkernel.density.sample import Mass, Sample
from dkernel.density.shapes import Window
from dkernel.engine import limits
from dkernel.engine.blocks import Block, References
from dkernel.engine.cache import Cache
from dkernel.engine.pairs import Reduction, all_pairs
from dkernel.engine.passes import take
from dkernel.engine.rows import Positions, Rows, like
from dkernel.engine.sampling import WeightedSampler

#: Up to this many features, most rows are skipped or summed by series.
_FEW_FEATURES = 3
#: Fewer rows than this are prepared again sooner than they are kept.
_FEWEST_KEPT = 1500


@dataclass(frozen=True)
class _LogDensities(Reduction):
    """Queries are [points] or, to leave rows out, [points, positions, weights if any].

    A state is windows × queries: the log of the sum so far, over the weight of the rows that count.
    """

    log_peaks: tuple[float, ...]
    mass: Mass
    omit: Omit
    #: The trailing shape of the result.
    shape: tuple[int, ...]
    #: A query's neighbours in its strip decide what it skips, so strips are cut by shape alone.
    strip_rows: int

    def start(self, strip: Block) -> None:
        return None

    def update(self, state: np.ndarray | None, strip: Block, block: WindowBlock) -> np.ndarray:
        points, *own = strip.arrays
        logs = block.log_sums(points, own[0] if self.omit is Omit.ITSELF else None)
        own_weights = own[1] if len(own) > 1 else 1
        logs -= np.log(self.mass.without(own_weights) if own else self.mass.total)
        return logs if state is None else self.merge(state, logs)

    def merge(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.logaddexp(first, second)

    def finish(self, state: np.ndarray) -> tuple[np.ndarray, ...]:
        return ((state.T + self.log_peaks).reshape(-1, *self.shape),)


class KDE:
    """Windows of shape `covariance` and size `bandwidth`. A list of sizes gives a column each."""

    def __init__(
        self,
        sample: Sample,
        window: Window,
        covariance: np.ndarray,
        bandwidth: float | list[float],
        rtol: float = 0,
    ) -> None:
        self.sample = sample
        self.window = window
        self.covariance = covariance
        self.whitening = whitening_of(covariance)
        self.bandwidths: list[float] = np.ravel(bandwidth).tolist()
        self.bandwidth = self.bandwidths[0]
        self.rtol = rtol
        self.log_peaks = tuple(
            -window.log_volume(sample.features, each) - self.whitening.log_determinant
            for each in self.bandwidths
        )
        self._shape = np.shape(bandwidth)
        self._cache = Cache()

    def _references(self, omit: Omit, queries: Rows) -> References:
        sample = self.sample
        plan = plan_windows(
            self.window,
            self.whitening,
            [self.window.radius(each) for each in self.bandwidths],
            self.log_peaks,
            omit=omit,
            rtol=self.rtol,
            single=sample.points.dtype == queries.dtype == np.float32,
            queries=len(queries),
            reused=not sample.points.lazy,
        )
        keep = sample.count >= _FEWEST_KEPT

        def prepare() -> References:
            return References(sample.inputs, partial(WindowBlock, plan), work=plan.work, keep=keep)

        return self._cache.get("references", prepare, (plan.sums, plan.indexed, plan.transformed))

    def sweep(self, queries: Sequence[Rows], omit: Omit = Omit.NONE) -> Rows:
        """Log densities. See `_LogDensities` for the queries."""
        count, features = self.sample.points.shape
        references = self._references(omit, queries[0])
        met: float = count
        strip_rows = 192
        if features <= _FEW_FEATURES:
            met = min(count, 16 * math.sqrt(count * math.ceil(count / references.block)))
            strip_rows = 8192  # a long strip has closer queries in a panel, which skip more
        work = met * (features + 16) * len(self.bandwidths)
        state = 128 * (features + 2) + 48 * len(self.bandwidths)
        reduction = _LogDensities(self.log_peaks, self.sample.mass, omit, self._shape, strip_rows)
        result = like(np.float64, *self._shape)
        return all_pairs("density", reduction, queries, references, [result], work, state)[0]

    def log_densities(self, queries: Rows | None) -> Rows:
        if queries is not None:
            return self.sweep([queries])
        self.sample.require_others()
        points, *weights = self.sample.inputs
        return self.sweep([points, Positions(len(points)), *weights], Omit.ITSELF)

    def draw(self, count: int, seed: int) -> np.ndarray:
        """Each point is a sample, drawn by its weight, plus an offset drawn from the window."""
        features = self.sample.features
        limits.require_memory(32 * count * features, f"{count:,} samples", "Draw fewer.")
        rng = np.random.default_rng(seed)
        points, *weights = self.sample.inputs
        if weights:
            positions, _ = WeightedSampler(weights[0]).draw(count, rng)
        else:
            positions = rng.integers(len(points), size=count)
        offsets = self.window.draw(rng, count, features) @ self.whitening.triangle.T
        return take(points, positions) + offsets * self.bandwidth
