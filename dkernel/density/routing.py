"""Window sums through the partition into cells: a query meets only the rows that can matter to it.

Without that, every strip of queries reads and prepares all the samples.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dkernel.backend.embedding import Embedded, Key
from dkernel.backend.sharing import Share, serially
from dkernel.backend.windows import WindowPlan
from dkernel.density.domains import Box
from dkernel.density.sample import Mass, Sample
from dkernel.engine import limits
from dkernel.engine.blocks import Block
from dkernel.engine.cache import Cache
from dkernel.engine.deferred import deferred
from dkernel.engine.executor import active_client
from dkernel.engine.passes import sample as sample_rows
from dkernel.engine.persist import persist
from dkernel.engine.rows import Positions, Rows, like, provenance
from dkernel.engine.shuffle import permute, slab_rows
from dkernel.neighbors import cells
from dkernel.neighbors.blocks import Search
from dkernel.neighbors.metrics import Metric
from dkernel.neighbors.routing import Router

if TYPE_CHECKING:
    from dkernel.density.kde import Windows

#: Rows that are never met add at most this share of `rtol` to a sum, or else the second share.
_SHARE_OF_RTOL = 0.01
_LEAST_TAIL = 1e-12
#: Cells repay their sorts if a typical query reaches no more than this share of the samples.
_MOST_REACHED = 0.2
_TRIAL = 512


@dataclass(frozen=True)
class _Whitened(Metric):
    """The distance in radii of the window."""

    windows: "Windows" = field(kw_only=True)
    centre: np.ndarray = field(kw_only=True)

    def embed_rows(self, rows: np.ndarray, share: Share = serially) -> Embedded:
        windows = self.windows
        space = windows.whitening.apply(windows.domain.embed(rows), self.centre)[0]
        with np.errstate(over="ignore"):
            space /= windows.shape.radius(windows.bandwidths[0])
        # Clipping moves no two points apart.
        space = np.nan_to_num(space, copy=False).clip(-1e150, 1e150, out=space)
        return Embedded(space, space)


class _Strip(NamedTuple):
    points: np.ndarray
    positions: np.ndarray
    #: The log of the weight of the rows that count for each query.
    log_masses: np.ndarray
    #: Far more than whitening can have moved each.
    margins: np.ndarray


def _places(wanted: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Where each wanted position lies among a block's, or -1."""
    order = np.argsort(positions)
    places = order[np.searchsorted(positions, wanted, sorter=order).clip(max=len(order) - 1)]
    return np.where(positions[places] == wanted, places, -1)


@dataclass(frozen=True)
class _RoutedSums(Search):
    """A state is each query's log of the sum so far, over the weight of the rows that count."""

    metric: _Whitened
    plan: WindowPlan
    mass: Mass
    leave_out: bool
    log_tail: float
    #: A query's neighbours in its strip decide what it meets, so strips are cut by shape alone.
    strip_rows = 8192

    @staticmethod
    def make_block(metric: Metric, points: np.ndarray, *others: np.ndarray) -> Sequence[np.ndarray]:
        return points, *others

    def prepare(self, strip: Block) -> _Strip:
        points, positions, *weights = strip.arrays
        total = self.mass.total
        masses = self.mass.without(weights[0] if weights else 1) if self.leave_out else total
        margins = 1e-9 * np.abs(self.metric.embed_rows(points).space).max(axis=1)
        return _Strip(points, positions, np.broadcast_to(np.log(masses), len(points)), margins)

    def start(self, strip: _Strip) -> np.ndarray:
        return np.full(len(strip.points), -np.inf)

    def reach(self, logs: np.ndarray) -> np.ndarray:
        """Beyond so many radii, all the weight would add less than the tail to those sums."""
        windows = self.metric.windows
        if decay := windows.shape.decay:
            return (-decay * (np.minimum(logs, 0) + self.log_tail)) ** (1 / decay)
        return np.full(len(logs), math.sqrt(len(windows.covariance)) if windows.shape.cube else 1)

    def bounds(self, state: np.ndarray, strip: _Strip) -> np.ndarray:
        return self.reach(state) * (1 + 1e-6) + strip.margins

    def update(
        self,
        state: np.ndarray,
        strip: _Strip,
        block: Sequence[np.ndarray],
        chosen: np.ndarray | None = None,
    ) -> np.ndarray:
        some = slice(None) if chosen is None else chosen
        rows, positions, *weights = block
        windows = self.metric.windows
        prepared = windows.prepare(self.plan, bool(weights), 0, rows, *weights)
        own = _places(strip.positions[some], positions) if self.leave_out else None
        (logs,) = windows.domain.log_sums(prepared, strip.points[some], own)
        state[some] = np.logaddexp(state[some], logs - strip.log_masses[some])
        return state

    def finish(self, state: np.ndarray) -> tuple[np.ndarray, ...]:
        windows = self.metric.windows
        return (state + windows.log_peaks(np.array(windows.bandwidths)),)


def is_large(sample: Sample, queries: int) -> bool:
    """It goes by the shape alone, since it decides which rows a sum at an `rtol` leaves out."""
    narrow = sample.features <= cells.MOST_FEATURES
    return narrow and sample.points.nbytes > limits.KEPT_BYTES and queries > cells.block_rows()


class SampleCells:
    """The samples of windows of one size, which are sorted into cells when a search needs that."""

    def __init__(self, sample: Sample, windows: "Windows", rtol: float) -> None:
        self._sample = sample
        self._rtol = rtol
        points, *weights = sample.inputs
        self._inputs = [points, Positions(len(points)), *weights]
        rows = sample_rows(points, _TRIAL)
        centre = np.median(windows.domain.embed(rows), axis=0)
        self._metric = _Whitened(Key.EUCLIDEAN, name="window", windows=windows, centre=centre)
        self._trial = self._metric.embed_rows(rows).space
        self._cache = Cache()

    def _search(self, queries: Rows | None) -> _RoutedSums:
        windows = self._metric.windows
        asked = self._sample.points if queries is None else queries
        single = self._sample.points.dtype == asked.dtype == np.float32
        rtol = (1 - _SHARE_OF_RTOL) * self._rtol
        plan = windows.plan(rtol, cells.block_rows(), queries is None, single, False)
        tail = max(_SHARE_OF_RTOL * self._rtol / (1 + self._rtol), _LEAST_TAIL)
        if isinstance(windows.domain, Box):  # A query's images are no nearer than it is.
            tail /= 100 * 3 ** np.count_nonzero(windows.domain.bounded)
        return _RoutedSums(self._metric, plan, self._sample.mass, queries is None, math.log(tail))

    def _reached(self, search: _RoutedSums) -> float:
        """About the share of the samples within reach of one of them."""
        with np.errstate(over="ignore"):
            distances = np.linalg.norm(self._trial[:, None] - self._trial, axis=2)
        (radius,) = search.reach(np.array([-math.log(_TRIAL)]))
        return float(np.mean(distances <= radius))

    def _router(self) -> Router:
        inputs = [persist(rows) for rows in self._inputs]
        return Router(self._metric, *cells.partition(self._metric, inputs, False), kept=False)

    def log_densities(
        self, queries: Rows | None, plain: Callable[[], list[Rows]], work: float, state: int
    ) -> Rows:
        """As `plain` gives them, at so much `work` and `state` for a query."""
        search = self._search(queries)
        if self._reached(search) > _MOST_REACHED:
            return plain()[0]
        given = self._inputs if queries is None else [queries, Positions(len(queries))]
        likes = [like(np.float64)]
        count = len(given[0])
        lazy = given[0].lazy

        def route() -> list[Rows]:
            router = self._cache.get("router", self._router, getattr(active_client(), "id", None))
            sides = [persist(rows) if rows.volatile else rows for rows in given]
            ordered = router.sort(None if queries is None else sides, in_memory=not lazy)
            calls = router.plan("density", search, ordered, None, work, state)
            return permute("density", calls, likes, count, not lazy) if calls else plain()

        if not lazy:
            return route()[0]
        recipe = search, tuple(given), tuple(self._inputs)
        fields = provenance(*given, *self._inputs) | {"work": work}
        return deferred(route, plain, likes, count, slab_rows(likes), recipe, **fields)[0]
