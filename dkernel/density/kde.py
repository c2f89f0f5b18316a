"""The kernel density estimate (KDE), or Parzen's: the mean of a window centred on each sample."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from dkernel.backend.windows import Whitening, WindowBlock, WindowPlan, plan_windows
from dkernel.density.covariances import whitening_of
from dkernel.density.domains import Space
from dkernel.density.routing import SampleCells, is_large
from dkernel.density.sample import Mass, Sample
from dkernel.density.shapes import Window
from dkernel.density.widths import WidthRule, Widths
from dkernel.engine import limits
from dkernel.engine.blocks import Block, References
from dkernel.engine.cache import Cache
from dkernel.engine.pairs import Reduction, all_pairs
from dkernel.engine.passes import take
from dkernel.engine.rows import Positions, Rows, like

#: Up to this many features, most rows are skipped or summed by series.
_FEW_FEATURES = 3
#: Fewer rows than this are prepared again sooner than they are kept.
_FEWEST_KEPT = 1500
#: A deviation of half a step smooths a lattice to a ripple of about 1%.
_LEAST_STEPS = 0.5
#: The heights of bounded windows are summed as they are, so their logs must stay within ± this.
_LOG_RANGE = 300


def weights_and_widths(
    weighted: bool, arrays: tuple[np.ndarray, ...]
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """From what follows the points in a block of `KDE.inputs`."""
    rest = iter(arrays)
    weights = next(rest) if weighted else None
    return weights, next(rest, None)


@dataclass(frozen=True, eq=False)
class Windows:
    """The window of a sample of width 1, at one bandwidth or at several."""

    shape: Window
    domain: Space
    covariance: np.ndarray
    bandwidths: tuple[float, ...]

    @cached_property
    def whitening(self) -> Whitening:
        return whitening_of(self.domain.embedded(self.covariance))

    @property
    def deviations(self) -> np.ndarray:
        """The standard deviation along each feature, at the first bandwidth."""
        spread = self.shape.deviation(len(self.covariance))
        return self.bandwidths[0] * spread * np.sqrt(self.covariance.diagonal())

    def log_peaks(self, bandwidths: np.ndarray) -> np.ndarray:
        volumes = self.domain.log_volumes(self.shape, len(self.covariance), bandwidths)
        return -volumes - self.whitening.log_determinant

    def width_rule(self, exponent: float, steps: np.ndarray) -> WidthRule:
        """Adapting makes no window too wide for the domain, nor narrower than rounding `steps`."""
        least = min(
            1, _LEAST_STEPS * float((steps / self.deviations).min(where=steps > 0, initial=np.inf))
        )
        most = max(self.domain.widest(self.deviations), 1)
        if self.shape.decay:
            return WidthRule(exponent, least, most)
        limit = math.exp(_LOG_RANGE / len(self.covariance))
        return WidthRule(exponent, max(least, 1 / limit), min(most, limit))

    def plan(
        self, rtol: float, queries: int, leave_out: bool, single: bool, reused: bool
    ) -> WindowPlan:
        return plan_windows(
            self.shape,
            self.whitening,
            [self.shape.radius(each) for each in self.bandwidths],
            self.log_peaks(np.array(self.bandwidths)).tolist(),
            leave_out=leave_out,
            rtol=rtol,
            single=single,
            queries=queries,
            reused=reused,
        )

    def prepare(
        self, plan: WindowPlan, weighted: bool, first: int, rows: np.ndarray, *more: np.ndarray
    ) -> WindowBlock:
        weights, widths = weights_and_widths(weighted, more)
        log_peaks = None
        if widths is not None:
            usual = np.array(self.bandwidths[:1])
            log_peaks = self.log_peaks(widths * usual) - self.log_peaks(usual)
        return WindowBlock(plan, first, self.domain.embed(rows), weights, widths, log_peaks)


@dataclass(frozen=True)
class _LogDensities(Reduction):
    """Queries are [points] or, to leave rows out, [points, positions, weights if any].

    A state is windows × queries: the log of the sum so far, over the weight of the rows that count.
    """

    windows: Windows
    mass: Mass
    #: A query's neighbours in its strip decide what it skips, so strips are cut by shape alone.
    strip_rows: int

    def start(self, strip: Block) -> None:
        return None

    def update(self, state: np.ndarray | None, strip: Block, block: WindowBlock) -> np.ndarray:
        points, *own = strip.arrays
        logs = self.windows.domain.log_sums(block, points, own[0] if own else None)
        own_weights = own[1] if len(own) > 1 else 1
        logs -= np.log(self.mass.without(own_weights) if own else self.mass.total)
        return logs if state is None else self.merge(state, logs)

    def merge(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.logaddexp(first, second)

    def finish(self, state: np.ndarray) -> tuple[np.ndarray, ...]:
        logs = state.T + self.windows.log_peaks(np.array(self.windows.bandwidths))
        return (logs if len(state) > 1 else logs[:, 0],)


class KDE:
    """With several bandwidths, log densities have a column for each."""

    def __init__(
        self, sample: Sample, windows: Windows, widths: Widths | None = None, rtol: float = 0
    ) -> None:
        self.sample = sample
        self.windows = windows
        self.widths = widths
        self.rtol = rtol
        self._cache = Cache()

    @property
    def bandwidth(self) -> float:
        return self.windows.bandwidths[0]

    @property
    def exponent(self) -> float:
        return self.widths.rule.exponent if self.widths else 0.0

    @property
    def inputs(self) -> list[Rows]:
        """The points, their weights if they have any, and their widths if they have any."""
        return [*self.sample.inputs, *([self.widths.rows] if self.widths else [])]

    def _references(self, queries: Rows, leave_out: bool) -> References:
        sample = self.sample
        single = sample.points.dtype == queries.dtype == np.float32
        plan = self.windows.plan(self.rtol, len(queries), leave_out, single, not sample.points.lazy)

        def make() -> References:
            prepare = partial(self.windows.prepare, plan, sample.weights is not None)
            # Widths do not make blocks smaller, since every query meets every block.
            block = limits.block_rows(sum(rows.width for rows in sample.inputs))
            return References(self.inputs, prepare, block, plan.work, sample.count >= _FEWEST_KEPT)

        return self._cache.get("references", make, (plan.sums, plan.indexed, plan.transformed))

    def log_densities(self, queries: Rows | None) -> Rows:
        count, features = self.sample.points.shape
        if queries is None:
            self.sample.require_others()
            points, *weights = self.sample.inputs
            sides = [points, Positions(count), *weights]
        else:
            sides = [queries]
        references = self._references(sides[0], leave_out=queries is None)
        met: float = count
        strip_rows = 512
        if features <= _FEW_FEATURES:
            met = min(count, 16 * math.sqrt(count * math.ceil(count / references.block)))
            strip_rows = 8192  # a long strip has closer queries in a panel, which skip more
        columns = len(self.windows.bandwidths)
        work = met * (features + 16) * columns
        state = 128 * (features + 2) + 48 * columns
        reduction = _LogDensities(self.windows, self.sample.mass, strip_rows)
        result = like(np.float64, columns) if columns > 1 else like(np.float64)
        plain = partial(all_pairs, "density", reduction, sides, references, [result], work, state)
        if columns > 1 or self.widths or not is_large(self.sample, len(sides[0])):
            return plain()[0]
        cells = self._cache.get("cells", partial(SampleCells, self.sample, self.windows, self.rtol))
        return cells.log_densities(queries, plain, work, state)

    def draw(self, count: int, seed: int) -> np.ndarray:
        """Each point is drawn from the window of a sample, which is drawn by its weight."""
        limits.require_memory(
            32 * count * self.sample.features, f"{count:,} samples", "Draw fewer."
        )
        rng = np.random.default_rng(seed)
        positions, centres = self.sample.draw(count, rng)
        widths = take(self.widths.rows, positions) if self.widths else np.ones(count)
        windows = self.windows
        triangle = windows.whitening.triangle
        return windows.domain.scatter(
            rng, centres, windows.shape, triangle, widths * self.bandwidth
        )
