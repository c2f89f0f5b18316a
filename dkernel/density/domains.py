"""Where a density lives: all of space, a box, or the sphere. Each keeps a window's mass at 1."""

import math
from dataclasses import dataclass, replace

import numpy as np

from dkernel.backend.windows import WindowBlock
from dkernel.density.cells import Ranges
from dkernel.density.sample import Sample
from dkernel.density.shapes import Window
from dkernel.engine.moments import measure_moments
from dkernel.engine.rows import like, map_rows
from dkernel.errors import InputError
from dkernel.neighbors.metric_names import metric_of

#: A query has two or more mirror images for each bounded feature, and their products.
MOST_BOUNDED = 10
#: In sides of the box: the widest deviation that is chosen for a window, and that may be given.
#: The first is flat to 20% whatever the sample; the images that count grow with it.
_WIDEST_CHOSEN, _WIDEST_GIVEN = 0.3, 10


@dataclass(frozen=True, eq=False)
class Space:
    """All of Euclidean space."""

    def require(self, sample: Sample) -> None:
        """Refuse samples that lie outside."""

    def embed(self, points: np.ndarray) -> np.ndarray:
        """Coordinates whose differences are what windows see."""
        return points

    def embedded(self, covariance: np.ndarray) -> np.ndarray:
        return covariance

    def allowed(self, covariance: np.ndarray) -> np.ndarray:
        """The nearest shape that a window may have here."""
        return covariance

    def scale(self, sample: Sample) -> float:
        """As much of the sample's spread as an `allowed` covariance leaves to the bandwidth."""
        return 1

    def varying(self, rows: np.ndarray) -> np.ndarray:
        """A mask of the features along which some rows differ."""
        return (rows != rows[0]).any(axis=0)

    def widest(self, deviations: np.ndarray) -> float:
        """The largest bandwidth worth choosing, for a window of those deviations at 1."""
        return math.inf

    def require_narrow(self, deviations: np.ndarray) -> None:
        """Refuse a window of those deviations, if it is too wide to be summed."""

    def for_search(self, features: np.ndarray) -> "Space":
        """For some features alone, and with sums that need only be rough."""
        return self

    def log_volumes(self, window: Window, features: int, bandwidths: np.ndarray) -> np.ndarray:
        """The log of each window's integral, if its peak is 1."""
        return window.log_volume(features, 1) + features * np.log(bandwidths)

    def log_sums(
        self, block: WindowBlock, points: np.ndarray, positions: np.ndarray | None
    ) -> np.ndarray:
        return block.log_sums(self.embed(points), positions)

    def fold(self, points: np.ndarray) -> np.ndarray:
        """Bring points that lie outside back in."""
        return points

    def scatter(
        self,
        rng: np.random.Generator,
        centres: np.ndarray,
        window: Window,
        triangle: np.ndarray,
        bandwidths: np.ndarray,
    ) -> np.ndarray:
        """A point drawn from the window on each centre."""
        offsets = window.draw(rng, *centres.shape) @ triangle.T
        return self.fold(centres + offsets * bandwidths[:, None])


@dataclass(frozen=True, eq=False)
class Box(Space):
    """Bounds, by reflection: what a window would put beyond a bound is folded back across it.

    So the density at a point is the plain estimate summed over all the point's mirror images.
    """

    low: np.ndarray
    high: np.ndarray
    #: Take each feature's images to multiply the sum independently, which avoids their products.
    rough: bool = False

    @property
    def bounded(self) -> np.ndarray:
        return np.isfinite(self.low) | np.isfinite(self.high)

    def require(self, sample: Sample) -> None:
        least, greatest = sample.extent
        if (outside := (least < self.low) | (greatest > self.high)).any():
            at = int(np.argmax(outside))
            value = least[at] if least[at] < self.low[at] else greatest[at]
            raise InputError(
                f"X has the value {value} in feature {at}, outside its bounds ({self.low[at]}, "
                f"{self.high[at]}). Widen bounds, or leave such rows out."
            )

    def allowed(self, covariance: np.ndarray) -> np.ndarray:
        """A mirror would reverse a bounded feature's correlations, so it has none."""
        free = ~self.bounded
        return np.where(np.outer(free, free) | np.eye(len(free), dtype=bool), covariance, 0)

    def widest(self, deviations: np.ndarray) -> float:
        return _WIDEST_CHOSEN * float(((self.high - self.low) / deviations).min())

    def require_narrow(self, deviations: np.ndarray) -> None:
        shares = deviations / (self.high - self.low)
        if np.prod(np.maximum(shares / _WIDEST_CHOSEN, 1)) > _WIDEST_GIVEN / _WIDEST_CHOSEN:
            raise InputError(
                f"The window's deviation along feature {np.argmax(shares)} is {shares.max():.3g} "
                "times the distance between its bounds. Give a smaller bandwidth."
            )

    def for_search(self, features: np.ndarray) -> Space:
        return replace(self, low=self.low[features], high=self.high[features], rough=True)

    def log_sums(
        self, block: WindowBlock, points: np.ndarray, positions: np.ndarray | None
    ) -> np.ndarray:
        points = points.astype(np.float64)
        inside = np.flatnonzero(((points >= self.low) & (points <= self.high)).all(axis=1))
        logs = np.full((len(block.sums), len(points)), -np.inf)
        if not len(inside):
            return logs
        features = np.flatnonzero(self.bounded).tolist()
        own = None if positions is None else positions[inside]
        logs[:, inside] = plain = block.log_sums(points[inside], own)
        # An image below this share of the sum is the last of its line. All beyond it are smaller.
        least = math.log(block.sums[0].truncation_tol / 3 ** (1 if self.rough else len(features)))
        images = _Images(self, block, positions, least)
        if not self.rough:
            images.add(logs, points[inside], inside, features)
            return logs
        for feature in features:
            alone = np.full_like(logs, -np.inf)
            alone[:, inside] = plain
            images.add(alone, points[inside], inside, [feature])
            with np.errstate(invalid="ignore"):
                logs[:, inside] += np.nan_to_num(alone[:, inside] - plain)
        return logs

    def mirror(self, values: np.ndarray, feature: int, step: int) -> np.ndarray:
        """Each value's image so many boxes up, or down if `step` is negative."""
        low, high = self.low[feature], self.high[feature]
        if abs(step) == 1:
            bound = high if step > 0 else low
            return bound + (bound - values)
        within = high - values if step % 2 else values - low
        return low + (within + step * (high - low))

    def fold(self, points: np.ndarray) -> np.ndarray:
        points = points.copy()
        for values, low, high in zip(points.T, self.low, self.high, strict=True):
            if math.isfinite(side := high - low):  # the images repeat every two sides
                values -= 2 * side * np.floor((values - low) / (2 * side))
            values[values < low] = low + (low - values[values < low])
            values[values > high] = high + (high - values[values > high])
        return points.clip(self.low, self.high)


@dataclass(frozen=True)
class _Images:
    box: Box
    block: WindowBlock
    positions: np.ndarray | None
    log_least_share: float

    def add(
        self, logs: np.ndarray, points: np.ndarray, queries: np.ndarray, features: list[int]
    ) -> None:
        """Add to the `logs` of some `queries` the images of their `points` along these features."""
        for at, feature in enumerate(features):
            ends = {-1: self.box.low[feature], 1: self.box.high[feature]}
            repeats = all(map(math.isfinite, ends.values()))
            for direction in (each for each, end in ends.items() if math.isfinite(end)):
                left = np.arange(len(queries))
                step = direction
                while len(left) and (repeats or step == direction):
                    images = points[left]
                    images[:, feature] = self.box.mirror(images[:, feature], feature, step)
                    counts = self._add_one(logs, images, queries[left])
                    left = left[counts]
                    if len(left):
                        self.add(logs, images[counts], queries[left], features[at + 1 :])
                    step += direction

    def _add_one(self, logs: np.ndarray, images: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """Returns which of the images still count."""
        own = None if self.positions is None else self.positions[queries]
        more = self.block.log_sums(images, own)
        logs[:, queries] = total = np.logaddexp(logs[:, queries], more)
        return (more > total + self.log_least_share).any(axis=0)


def _unit_vectors(points: np.ndarray) -> np.ndarray:
    """Refuses what is not (latitude, longitude) in radians."""
    return metric_of("haversine").embed_rows(points).space


@dataclass(frozen=True, eq=False)
class Sphere(Space):
    """(latitude, longitude) in radians. A window is a function of the chord c, up to 2.

    The area within a chord of c is πc², as in the plane, so only that cut changes its integral.
    The Gaussian window is then the von Mises-Fisher density of concentration 1/ρ².
    """

    def require(self, sample: Sample) -> None:
        _unit_vectors(np.array(sample.extent))

    def embed(self, points: np.ndarray) -> np.ndarray:
        return _unit_vectors(points)

    def embedded(self, covariance: np.ndarray) -> np.ndarray:
        return np.eye(3)

    def allowed(self, covariance: np.ndarray) -> np.ndarray:
        return np.eye(2)

    def scale(self, sample: Sample) -> float:
        """The root of half the total variance of the unit vectors."""
        vectors = map_rows(_unit_vectors, sample.inputs[0], like=like(np.float64, 3), work=200)
        moments = measure_moments(vectors, *sample.inputs[1:], scatter="diagonal")
        varies = (moments.high > moments.low).any()
        return math.sqrt(moments.scatter.sum() / moments.total / 2) if varies else 1

    def varying(self, rows: np.ndarray) -> np.ndarray:
        return np.ones(2, bool)

    def widest(self, deviations: np.ndarray) -> float:
        return 2 / float(deviations[0])

    def log_volumes(self, window: Window, features: int, bandwidths: np.ndarray) -> np.ndarray:
        shares = window.share_within(2 / bandwidths)
        return super().log_volumes(window, 2, bandwidths) + np.log(shares)

    def fold(self, points: np.ndarray) -> np.ndarray:
        return points.clip([-np.pi / 2, -2 * np.pi], [np.pi / 2, 2 * np.pi])

    def scatter(
        self,
        rng: np.random.Generator,
        centres: np.ndarray,
        window: Window,
        triangle: np.ndarray,
        bandwidths: np.ndarray,
    ) -> np.ndarray:
        chords = np.full(len(centres), np.inf)
        while len(left := np.flatnonzero(chords > 2)):
            # Rejection sampling: from the window in the plane or, if that is wide, from the sphere.
            planar = np.linalg.norm(window.draw(rng, len(left), 2), axis=1) * bandwidths[left]
            even = 2 * np.sqrt(rng.random(len(left)))
            even[rng.random(len(left)) > window.heights(even / bandwidths[left])] = np.inf
            chords[left] = np.where(bandwidths[left] < 1, planar, even)
        start = self.embed(centres)
        ways = rng.standard_normal(start.shape)
        ways -= start * np.vecdot(ways, start)[:, None]
        ways /= np.linalg.norm(ways, axis=1, keepdims=True)
        angles = 2 * np.arcsin(chords / 2)[:, None]
        x, y, z = (start * np.cos(angles) + ways * np.sin(angles)).T
        return np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])


def box_of(bounds: Ranges | None, features: int) -> Space:
    """From the user's `bounds`."""
    if bounds is None:
        return Space()
    try:
        lone = features == 1 and len(bounds) == 2 and np.ndim(bounds[0]) == 0
        pairs = [(None, None) if pair is None else pair for pair in ([bounds] if lone else bounds)]
        low = np.array([-np.inf if end is None else end for end, _ in pairs], np.float64)
        high = np.array([np.inf if end is None else end for _, end in pairs], np.float64)
    except (TypeError, ValueError):
        low = high = np.empty(0)
    if low.shape != (features,) or np.isnan([low, high]).any():
        raise InputError(
            f"bounds must be {features} pair(s) (low, high), one for each feature, with None for "
            f"an open end, not {bounds!r}."
        )
    if (low >= high).any():
        at = int(np.argmax(low >= high))
        raise InputError(
            f"bounds of feature {at} are in the wrong order: ({low[at]}, {high[at]}). Give (low, "
            "high), with low < high."
        )
    box = Box(low, high)
    if (count := np.count_nonzero(box.bounded)) > MOST_BOUNDED:
        raise InputError(
            f"bounds limit {count} features, and at most {MOST_BOUNDED} can be: the work doubles "
            "with each. Give (None, None) for those whose samples do not crowd at a bound."
        )
    return box if count else Space()
