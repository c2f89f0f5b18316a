"""Blocks of reference rows with their index, and the reductions that search them."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dkernel.backend.search import Index
from dkernel.backend.sharing import serially
from dkernel.engine.bands import in_bands
from dkernel.engine.pairs import Reduction
from dkernel.engine.readers import Array
from dkernel.neighbors.metrics import Metric


@dataclass(frozen=True, eq=False)
class IndexedBlock:
    index: Index
    #: Each row's place in the whole reference set. Copies of a row are in increasing order.
    positions: np.ndarray
    #: What travels with each row, such as its label.
    carried: tuple[np.ndarray, ...]

    def __sizeof__(self) -> int:
        """Dask asks, to know when a worker must spill."""
        return self.index.__sizeof__() + sum(
            each.nbytes for each in (self.positions, *self.carried)
        )


def index_block(
    metric: Metric,
    shared: bool,
    first: int,
    points: Array,
    positions: np.ndarray,
    *carried: np.ndarray,
) -> IndexedBlock:
    """If the work is `shared`, the index is built on all the client's threads."""
    share = partial(in_bands, "index") if shared else serially
    return IndexedBlock(metric.index(points, share), positions, carried)


@dataclass(frozen=True)
class Search(Reduction):
    """A reduction to which only rows up to some key matter, so that queries can be routed.

    A strip's arrays start with the queries and their positions. Once prepared it has `points`.
    """

    metric: Metric
    #: The multiply-adds that `finish` spends on a query, if they are many.
    summary_work: float = field(default=0, kw_only=True)

    @staticmethod
    def make_block(metric: Metric, points: Array, *others: np.ndarray) -> Any:
        """What `update` takes, from the rows of some cells, their positions and what they carry."""
        return index_block(metric, False, 0, points, *others)

    def bounds(self, state: Any, strip: Any) -> np.ndarray:
        """The largest key that could still change the result for each of the strip's points."""
        raise NotImplementedError

    def update(self, state: Any, strip: Any, block: Any, chosen: np.ndarray | None = None) -> Any:
        """The state once the `chosen` points, or all, have met the block."""
        raise NotImplementedError
