"""A sample split by class, and the classes' probabilities from their densities."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from dkernel.density.cells import Extent
from dkernel.density.covariances import invertible, is_singular
from dkernel.density.sample import Sample
from dkernel.engine import limits
from dkernel.engine.nodes import Inline, Node
from dkernel.engine.passes import fold_rows
from dkernel.engine.persist import persist
from dkernel.engine.readers import Reader
from dkernel.engine.rows import ArrayRows, Positions, Rows, SlabRows, provenance


def _count_pieces(classes: int, blocks: list) -> list[tuple[int, np.ndarray]]:
    return [(int(at[0]), np.bincount(codes, minlength=classes)) for codes, at in blocks]


def _members(points: Reader, codes: Reader, start: int, stop: int, code: int) -> np.ndarray:
    return points.read(start, stop)[codes.read(start, stop) == code]


class _ClassRows(SlabRows):
    """The rows of one class, picked out of the spans of the whole input that hold any."""

    def __init__(
        self, points: Rows, codes: Rows, code: int, spans: list, sizes: np.ndarray
    ) -> None:
        share = sizes.sum() / len(points)
        super().__init__(
            (sizes.sum(), points.shape[1]),
            points.dtype,
            work=limits.READ_WORK * points.width / share,
            held=int(8 * points.width / share),
            piece=limits.power_of_two_below(points.piece * share),
            cheap=False,
            checked=True,
            **provenance(points, codes),
        )
        self.points = points
        self.codes = codes
        self.code = code
        self.spans = [span for span, size in zip(spans, sizes, strict=True) if size]
        self.edges = (np.cumsum(sizes) - sizes)[sizes > 0].tolist()

    def slab(self, index: int) -> Node:
        span = self.spans[index]
        windows = (
            persist(rows).window(span[0], span[1], False) for rows in (self.points, self.codes)
        )
        return Inline(_members, *windows, *span, self.code)


def split(points: Rows, codes: Rows, classes: int) -> list[Rows]:
    """Each class's rows, in their order. Stored rows are not read until they are needed."""
    if points.array is not None and codes.array is not None:
        order = np.argsort(codes.array, kind="stable")
        ends = np.cumsum(np.bincount(codes.array, minlength=classes))[:-1]
        return [ArrayRows(points.array.take(each, axis=0)) for each in np.split(order, ends)]
    pieces = fold_rows(
        "count-classes", partial(_count_pieces, classes), codes, Positions(len(codes))
    )
    spans = limits.spans(0, len(points), max(limits.block_rows(points.width), codes.piece))
    starts, counts = zip(*pieces, strict=True)
    sizes = np.add.reduceat(counts, [bisect_left(starts, start) for start, _ in spans])
    return [_ClassRows(points, codes, code, spans, sizes[:, code]) for code in range(classes)]


class Pool:
    """What each class may borrow from all of them."""

    def __init__(self, classes: Sequence[Sample]) -> None:
        self._classes = classes
        self.count = sum(each.count for each in classes)

    @cached_property
    def extent(self) -> Extent:
        lows, highs = zip(*(each.extent for each in self._classes), strict=True)
        return np.min(lows, axis=0), np.max(highs, axis=0)

    @cached_property
    def covariance(self) -> np.ndarray:
        """The pooled covariance within classes."""
        scatter = np.sum([each.covariance() * (each.count - 1) for each in self._classes], axis=0)
        return invertible(scatter / max(1, self.count - len(self._classes)))

    def shrunk(self, count: int, own: np.ndarray) -> np.ndarray:
        """A class's covariance. If its rows do not show one, it gets d + 1 pooled rows' worth."""
        if count > 5 * len(own) + 5 and not is_singular(own):
            return own
        share = (len(own) + 1) / (count + len(own))
        return own * (1 - share) + self.covariance * share


def likeliest(classes: np.ndarray, logs: np.ndarray) -> np.ndarray:
    return classes[logs.argmax(axis=1)]


def posterior(finish: Callable, log_priors: np.ndarray, *logs: np.ndarray) -> np.ndarray:
    """`finish` of the log probabilities, rows × classes. With no density, the priors decide."""
    joint = np.stack(logs, axis=1) + log_priors
    joint[np.isneginf(joint).all(axis=1)] = log_priors
    joint -= joint.max(axis=1, keepdims=True)
    return finish(joint - np.log(np.exp(joint).sum(axis=1, keepdims=True)))
