"""Rows searched against themselves in memory, with each distance offered to both its rows."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from dkernel.backend.search import CellIndex, DenseIndex, TopK
from dkernel.engine import limits
from dkernel.engine.bands import in_bands
from dkernel.engine.blocks import Block
from dkernel.engine.passes import sample_positions
from dkernel.engine.results import collect
from dkernel.engine.rows import ArrayRows, Rows, provenance
from dkernel.neighbors.blocks import IndexedBlock
from dkernel.neighbors.nearest import Nearest
from dkernel.neighbors.recall import MOST_PROBED, SAMPLE, fewest_probes

#: Rows and lists of up to this many tasks' memory each are held at once.
_HELD_TASKS = 8
#: With fewer features, keeping two rows' lists costs more than the distance that it spares.
_MIRRORED_FROM = 48
#: Of a longer list, so many places are looked at in tuning.
_PLACES = 16
_share = partial(in_bands, "neighbors")


def lists_fit(points: Rows, k: int) -> bool:
    """It goes by the shape alone, since it decides which pairs a search at a recall meets."""
    return max(points.nbytes, 16 * k * len(points)) <= _HELD_TASKS * limits.TASK_BYTES


def exact_lists(index: DenseIndex, k: int) -> TopK | None:
    """Every row's k nearest, itself among them; None if the tree spares more than a mirror."""
    large = index.features >= _MIRRORED_FROM and index.count >= 500 * k + 4096
    if large and index.mirrors and index.visited_share(k, _share) > 0.6:
        return index.own_top_k(k, _share)
    return None


def probed_lists(index: CellIndex, k: int, recall: float) -> TopK | None:
    """The same at a recall; None if an exact search would be as fast."""
    places = sample_positions(len(index.order), SAMPLE)
    if k == 1 or len(index.order) * MOST_PROBED < 4 * k:
        return None
    others = index.exact_lists(places, k, _share).indices[:, 1:]
    others = index.places()[others[:, :: math.ceil(others.shape[1] / _PLACES)]]
    own = np.repeat(places, others.shape[1])
    limit = int(index.cells * MOST_PROBED)
    for most in sorted({min(each, limit) for each in (8, 48, limit)}):
        ranks = index.mutual_ranks(own, others.ravel(), most, _share).reshape(others.shape)
        if probes := fewest_probes(ranks, recall, most):
            return index.probe_own(k, probes, _share)
    return None


def results_of(
    search: Nearest,
    block: IndexedBlock,
    best: TopK,
    sides: Sequence[Rows],
    likes: Sequence[np.ndarray],
) -> list[Rows]:
    """What the search makes of those lists. The `sides` are all the block's rows, in order."""
    assert isinstance(block.index, DenseIndex)
    places = block.index.places()
    arrays = [collect("neighbors", rows)[0] for rows in sides]
    outs = [np.empty((len(places), *each.shape[1:]), each.dtype) for each in likes]

    def fill(band: slice) -> None:
        strip = Block(band.start, [array[band] for array in arrays])
        blocks = search.finish_listed(block, best.pick(places[band]), strip)
        for out, values in zip(outs, blocks, strict=True):
            out[band] = values

    _share(fill, len(places), 200 * best.keys.size)
    return [ArrayRows(out, **provenance(*sides)) for out in outs]
